// Summing float rows that are far too wide for the registers, from a table in memory.
#pragma once

#include "bags/pooling.h"

namespace dispatch {

// Memory is fastest with many rows under way, and each group is one pass over the sums.
constexpr int kWideRowsTogether = 8;

// Rows are read whole, and added to their bag's result in the cache. The bits are a tile's.
void sum_wide_rows(const Rows& rows, const Bags& bags, const Pooling& pooling, Edges edges,
                   Output<float> out);

}  // namespace dispatch
