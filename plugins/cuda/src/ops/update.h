#pragma once

#include <tuple>
#include <vector>

#include "ops/bags.h"

namespace dispatch {

// In the order of RULES in the Python package.
enum class Rule : int { kSgd, kAdagrad, kRowwiseAdagrad, kAdam };

struct Step {
  Rule rule;
  uint64_t seed, number;
  float lr, eps, weight_decay;
  // For each of Adam's moments: beta, 1 - beta, and 1 - beta^number.
  float keep[2], take[2], correction[2];
};

Step step_of(int rule, uint64_t seed, uint64_t number, double lr, double eps, double weight_decay,
             double beta1, double beta2);

// Each table comes with up to two arrays of the optimizer's state.
void table_batched_update(const Features* features,
                          const std::vector<std::tuple<Rows, Array, Array>>& tables, Array indices,
                          Array offsets, int64_t batch, Array weights, Array grad, Step step,
                          bool skip, bool mean);

}  // namespace dispatch
