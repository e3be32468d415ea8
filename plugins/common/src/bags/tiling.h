// Covering rows of any width with tile kernels.
#pragma once

#include "bags/pooling.h"

namespace dispatch {

// `pool_bags` for the mode and the configuration alone, and rows of at least one column.
void run_tiles(const Rows& rows, const Bags& bags, const Pooling& pooling, int64_t first,
               int64_t last, Output<float> out);

}  // namespace dispatch
