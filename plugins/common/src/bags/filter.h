// Padding, skipped indices, pruning and positional weights, resolved before a kernel sees a bag.
// That keeps the options out of the inner loops.
#pragma once

#include <vector>

#include "bags/pooling.h"

namespace dispatch {

// Enough to amortise a call of the filter, and few enough for its output to stay in cache.
constexpr int64_t kLookupsPerBlock = 2048;

class BagFilter {
 public:
  BagFilter(int64_t rows, const Pooling& pooling) : rows_(rows), pooling_(pooling) {}

  // What remains of bags [first, last), numbered from 0 and valid until the next call.
  // Throws InvalidInput.
  Bags apply(const Bags& bags, int64_t first, int64_t last);

  // How many pruned rows a bag of the last result had.
  int64_t pruned(int64_t bag) const { return pooling_.remapping.data ? pruned_[bag] : 0; }

 private:
  int64_t remap(int64_t begin, int64_t end, bool weighted);
  template <class Index, bool Weighted>
  int64_t keep(const Bags& bags, int64_t begin, int64_t end, int64_t kept);

  const int64_t rows_;
  const Pooling& pooling_;
  std::vector<int64_t> offsets_;
  std::vector<int64_t> pruned_;
  std::vector<int64_t> indices_;
  std::vector<float> weights_;
};

}  // namespace dispatch
