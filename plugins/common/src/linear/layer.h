// A call of `linear`, and the ways to compute one.
#pragma once

#include "gemm/driver.h"
#include "rows/storage.h"

namespace dispatch::gemm {

// `product.matrices(0)` has `x` as its `a`, and a packed weight as its `b`.
struct Layer {
  const Product& product;
  const Blocking& blocking;
  const uint8_t* bias;  // Or null.
  Activation activation;
};

// The float32 scale and the int32 sum of each column's codes.
struct ColumnScales {
  const uint8_t *scales, *sums;
};

void multiply_by_int8(const Layer& layer, ColumnScales columns, bool has_dot_product);
void multiply_by_bfloat16(const Layer& layer, bool has_dot_product);
// Decodes blocks of the table into panels, which pays if many rows of `x` share them.
void multiply_by_table(const Layer& layer, const Rows& table);
// Sums along the table's rows as it reads them.
void multiply_by_dots(const Layer& layer, const Rows& table);

}  // namespace dispatch::gemm
