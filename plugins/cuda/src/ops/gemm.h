#pragma once

#include "runtime/array.h"

namespace dispatch {

// A line is a row of `a` or a column of `b`. In the order of the Python package's constants.
enum class Order : int { kLineByLine, kDepthByDepth, kPanels };

// `pairs` says which matrices each product of a batch takes. `tile` is m0, which equals n0.
struct Product {
  Array a, b;
  Order a_order, b_order;
  int64_t m, n, k, batches;
  Array pairs;
  int tile;
  Array out;
};

void gemm(Product product, Array bias, bool relu);
void gemm_int8(Product product, int a_zero_point, int b_zero_point);

}  // namespace dispatch
