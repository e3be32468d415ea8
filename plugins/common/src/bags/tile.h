// A tile kernel pools some columns of some bags, with all its sums in registers.
#pragma once

#include "rows/storage.h"

namespace dispatch {

enum class Reduce { kSum, kWeighted, kMax };
constexpr int kReduceCount = 3;

// How a tile ends: on a whole vector, on one that may overlap its neighbour, or before a row's
// first vector does. A short row is read as two pieces of a constant size, from its start and from
// its end.
enum class Edge { kWhole, kOverlap, kShort };

// How quantized codes become floats. rows/subnormal_decoder.h explains the second way.
enum class Codes { kConverted, kSubnormal };

struct Bags {
  Integers indices;
  Integers offsets;  // Each bag's start. The entry after the last bag may be missing.
  const void* weights;

  DISPATCH_INLINE int64_t edge(int64_t bag) const {
    return bag < offsets.count ? offsets[bag] : indices.count;
  }
  DISPATCH_INLINE bool holds(int64_t begin, int64_t end) const {
    return begin >= 0 && begin <= end && end <= indices.count;
  }
};

struct Tile {
  Rows rows;        // Narrowed to the tile's columns.
  LastVector last;  // From the tile's first column. It may lie in the previous tile.
  int prefetch;     // How many look-ups ahead; 0 for none.
  // Bytes of a row to prefetch, beyond its params and the start of each line but the tile's last.
  // A spare prefetch is not free, so the second is negative where the others cover its line.
  int64_t hints[2];
  bool mean;
};

// The boundaries of some bags, copied and checked. `last` points to the end of the last bag.
struct Edges {
  const int64_t *first, *last;

  int64_t bags() const { return last - first; }
  int64_t lookups() const { return *last - *first; }
};

// Writes the first bag to `out.row(0)`, and so on. False on a bad index.
using TileKernel = bool (*)(const Tile& tile, const Bags& bags, Edges edges, Output<float> out);

// Pieces of 1, 2, 4 and more bytes, up to half a vector of floats.
constexpr int kPieceSizes = __builtin_ctz(vector_bytes(Storage::kF32));

// One storage, index type and reduction at each width. tile_family.h makes these.
struct TileFamily {
  Cache cache;
  int max_vectors;
  int run;  // A pass over a wide row should take a multiple of this many vectors.
  TileKernel short_rows[kPieceSizes];
  TileKernel whole[kMaxTileVectors + 1];  // Null where the ragged one serves.
  TileKernel ragged[kMaxTileVectors + 1];
};

// Null for subnormal codes or the second level where there are no such kernels. Only a plain sum
// at the first level has any for int32.
const TileFamily* tile_family(Storage storage, bool wide_indices, Reduce reduce, Codes codes,
                              Cache cache);

}  // namespace dispatch
