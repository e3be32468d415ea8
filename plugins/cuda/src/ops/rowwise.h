#pragma once

#include "runtime/array.h"

namespace dispatch {

void quantize_rowwise(Array x, int64_t rows, int64_t dim, int bits, Array out);
void dequantize_rowwise(Rows rows, Array out);

}  // namespace dispatch
