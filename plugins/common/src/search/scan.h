// Reading a table's rows for a search: the only part of it that depends on how they are stored.
#pragma once

#include "rows/floats.h"

namespace dispatch::search {

constexpr int kQueriesToAPass = 4;
// The rows that a scan takes at once: without queries, and at most.
constexpr int kDecodedTogether = 2, kMostTogether = 4;

// A scan takes up to kLanes rows. `numbers` goes on for `ahead` more, which are fetched, past a
// count that is rounded up to those taken at once.
struct RowList {
  const int64_t* numbers;
  int count;
  int64_t ahead;

  RowList part(int first, int64_t most) const {
    return {numbers + first, static_cast<int>(std::min<int64_t>(most, count - first)), ahead};
  }
};

// The start of a long row is enough to set the CPU's own prefetcher going.
constexpr int64_t kLongestBurst = 2048;

DISPATCH_INLINE void fetch_row(const Rows& table, int64_t row) {
  prefetch_bytes(table.values + row * table.stride,
                 std::min(value_bytes(table.storage, table.dim), kLongestBurst));
  prefetch(reinterpret_cast<uintptr_t>(table.params) + row * table.params_stride);
}

// Rows of floats that are zero from the table's width to the end of a cache line.
using Vectors = Output<float>;

// For each row, a vector whose lanes add up to the sum.
using Partials = simd::Floats[kLanes];

// sums[0] gets the rows' squares. With queries in `vectors`, and the sum of each in `totals`,
// sums[1 + i] gets the rows' products with query i. Without, the rows are written to `vectors`.
using Scan = void (*)(const Rows& table, RowList rows, Vectors vectors, const float* totals,
                      Partials* sums);

struct Scans {
  Scan decode, one_query, four_queries;
  // Puts a query's values in the order in which those scans read a row's.
  void (*arrange)(float* query, int64_t dim);
};

// Unless it `needs_squares`, a scan with queries may give any larger number for them.
Scans scans_of(const Rows& table, bool needs_squares);

}  // namespace dispatch::search
