// The blocked, threaded loops around the microkernels, for every type and strategy.
#pragma once

#include "gemm/activation.h"
#include "gemm/product.h"
#include "runtime/scratch.h"

namespace dispatch::gemm {

// A configuration. The Python half has checked it, with better messages.
struct Blocking {
  explicit Blocking(Value settings);

  bool packs_left, packs_right;
  int64_t m0, n0;
  int64_t mc, nc, kc;
  int threads;
};

// Where a block lies in one product.
struct Span {
  int64_t first, count;

  int64_t end() const { return first + count; }
};

// The part of a block that one run of microkernels can read, which may have fewer columns.
struct RightBlock {
  Right panels;
  int64_t columns;
  const uint8_t* column_terms;
  uint8_t* spare = nullptr;  // Scratch for `multiply_block`.
};

// Some rows of one product's result by some columns, over a part of K.
struct Block {
  const Matrices& of;
  Span rows, columns;
  Tiles tiles;
  uint8_t* spare;
  bool ends_sums;
};

// What differs between the types of product. Several threads use one at once.
class Arithmetic {
 public:
  virtual Left left(const Matrices& of, Span rows, Span depth, Scratch& scratch) const = 0;
  virtual RightBlock right(const Matrices& of, Span depth, Span columns,
                           Scratch& scratch) const = 0;
  virtual void multiply_block(const Block& block, const Blocking& blocking) const;
  // What the microkernels leave to do, once some of a block's rows have their whole sums.
  virtual void finish_strip(const Block& block, Span strip) const;

  const TileSet* tiles;
  int64_t group;     // Values of K in one step.
  double speed = 1;  // Over that of float32.
  Activation activation = Activation::kNone;
  bool copies_left, copies_right;

 protected:
  ~Arithmetic() = default;

  // A block of a PackedMatrix, where it lies.
  Right packed_block(const Matrix& b, Span depth, Span columns) const {
    const uint8_t* data = b.at(depth.first / group, columns.first / kPanelColumns);
    return {data, b.row_stride, b.column_stride};
  }
};

// The next of the fewest equal parts, of at most `limit`, that cover [first, end).
inline Span next_part(int64_t first, int64_t end, int64_t limit, int64_t step) {
  const int64_t left = end - first;
  if (left <= limit) return {first, left};
  return {first, round_up(ceil_div(left, ceil_div(left, limit)), step)};
}

// Calls body(strip) on up to m0 rows at a time. The last few strips share their rows evenly, since
// a thin one leaves the multipliers idle.
template <class Body>
DISPATCH_INLINE void each_strip(Span rows, int64_t m0, Body body) {
  for (int64_t row = rows.first; row < rows.end();) {
    const Span strip =
        rows.end() - row > 3 * m0 ? Span{row, m0} : next_part(row, rows.end(), m0, 1);
    body(strip);
    row = strip.end();
  }
}

// One row of tiles: as many of width n0 as fit, then narrower ones.
void multiply_strip(Tiles tiles, const TileSet& set, int64_t n0, int64_t rows, int64_t columns);

void multiply(const Product& product, const Blocking& blocking, const Arithmetic& arithmetic);

}  // namespace dispatch::gemm
