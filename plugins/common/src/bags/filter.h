// Padding, skipped indices and positional weights, resolved before the tile kernels see a bag.
// That keeps the options out of the inner loops, and no branch depends on an index.
#pragma once

#include <vector>

#include "bags/pooling.h"

namespace dispatch {

class BagFilter {
 public:
  BagFilter(int64_t rows, const Pooling& pooling) : rows_(rows), pooling_(pooling) {}

  // What remains of bags [first, last), numbered from 0 and valid until the next call.
  // Throws InvalidInput.
  Bags apply(const Bags& bags, int64_t first, int64_t last);

 private:
  template <class Index, bool Weighted>
  int64_t keep(const Bags& bags, int64_t begin, int64_t end, int64_t kept);

  const int64_t rows_;
  const Pooling& pooling_;
  std::vector<int64_t> offsets_;
  std::vector<int64_t> indices_;
  std::vector<float> weights_;
};

}  // namespace dispatch
