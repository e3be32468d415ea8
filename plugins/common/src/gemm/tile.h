// What the driver asks of a microkernel, and the microkernels that each ISA provides.
#pragma once

#include <algorithm>

#include "runtime/basics.h"

namespace dispatch::gemm {

constexpr int kVectorColumns = kLanes;
constexpr int kPanelColumns = 16;
constexpr int kPanelVectors = kPanelColumns / kVectorColumns;
constexpr int kInt8Group = 4, kBfloat16Group = 2;
// A matrix with scales has an even number of steps.
constexpr int kScaledGroup = 2 * kInt8Group;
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

  Tiles from_row(int64_t row) const {
    Tiles later = *this;
    later.a.data += row * a.stride;
    if (a.row_terms) later.a.row_terms += row;
    later.c += row * c_stride;
    return later;
  }
};

using Microkernel = void (*)(const Tiles&);

// How a microkernel wants the values of `a`.
enum class Factors {
  kAsGiven,  // Floats, or codes as uint8.
  kSigned,   // Codes as int8.
  // Codes less their zero point, as int16, with a group of four in the order 0, 2, 1, 3. Or
  // bfloat16 as float32.
  kWidened,
  kBySevenBits,  // Codes as uint8. Exact only if all are below 128, or all of `b` are -64 to 64.
  kByRuns,       // Codes as uint8, eight to a step. Exact only for a matrix with scales.
};

struct TileSet {
  static constexpr int kMaxRows = std::max(kFloatProductRows[0], kInt8ProductRows[0]);
  static constexpr int kWidths = kProductWidths;

  // By log2(vectors) and by rows - 1. Null where the registers cannot hold the tile.
  Microkernel kernels[kWidths][kMaxRows];
  int vector_bytes;  // Of one step of a vector's columns.
  int factor_bytes;  // Of one step of a row of `a`.
  Factors factors;

  // The most columns of a tile with so many rows.
  int64_t widest(int64_t rows) const {
    int width = kWidths - 1;
    while (!kernels[width][rows - 1]) --width;
    return kVectorColumns << width;
  }
};

const TileSet& float32_tiles();
const TileSet& float16_tiles();
const TileSet& bfloat16_tiles();
// An ISA whose manifest has `bfloat16_dot_product` defines this one.
const TileSet& bfloat16_dot_tiles();
// Every ISA defines this one. `has_dot_product` is whether the probe found the manifest's feature.
const TileSet& int8_tiles(bool has_dot_product);
// And these if its manifest has `seven_bits`.
const TileSet& seven_bit_tiles();
const TileSet& tiles_by_runs();

}  // namespace dispatch::gemm
