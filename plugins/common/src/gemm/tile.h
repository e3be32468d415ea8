// What the driver asks of a microkernel, and the microkernels that each ISA provides.
#pragma once

#include "runtime/basics.h"

namespace dispatch::gemm {

constexpr int kVectorColumns = 8;
constexpr int kPanelColumns = 16;
constexpr int kInt8Group = 4;
// Every sum is a float32 or an int32.
constexpr int kSumBytes = 4;

// Rows of `a` with contiguous values.
struct Left {
  const uint8_t* data;
  int64_t stride;            // In bytes, like every distance here.
  const int32_t* row_terms;  // Added to each row's integer sums, or null.
};

// Columns of `b` in panels of 16. A step along K is one float, or four int8, in each column.
struct Right {
  const uint8_t* data;
  int64_t step;
  int64_t panel;
};

// A run of tiles side by side.
struct Tiles {
  Left a;
  Right b;
  uint8_t* c;
  int64_t c_stride;
  int64_t count;
  int64_t steps;
  const uint8_t* column_terms;  // Added to each column's sums, or null.
  bool resumes;                 // The sums go on from what is in `c`.
  bool relu;
};

using Microkernel = void (*)(const Tiles&);

struct TileSet {
  static constexpr int kMaxRows = 8;
  static constexpr int kWidths = 4;

  // By log2(columns / 8) and by rows - 1. Null where the registers cannot hold the tile.
  Microkernel kernels[kWidths][kMaxRows];
  int vector_bytes;  // Of one step of eight columns.
  int factor_bytes;  // Of one step of a row of `a`.
};

const TileSet& float32_tiles();
const TileSet& float16_tiles();
// With a `factor_bytes` of 4, `a` is int8. With 8 it is int16, in the order 0, 2, 1, 3.
const TileSet& int8_tiles(bool has_dot_product);

}  // namespace dispatch::gemm
