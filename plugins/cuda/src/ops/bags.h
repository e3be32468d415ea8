#pragma once

#include <vector>

#include "runtime/array.h"
#include "runtime/memory.h"

namespace dispatch {

// A table, and where its pooled rows start in a row of the result.
struct Feature {
  Rows rows;
  Array remapping;
  int64_t column;
  int64_t table;  // Its position in the group.
};

// A group's features, described once in device memory.
class Features {
 public:
  explicit Features(std::vector<Feature> features);

  const std::vector<Feature>& on_host() const { return on_host_; }
  const Feature* on_gpu() const { return on_gpu_.data<Feature>(); }
  int64_t count() const { return static_cast<int64_t>(on_host_.size()); }
  int64_t width() const { return count() ? on_host_.back().column + on_host_.back().rows.dim : 0; }

 private:
  std::vector<Feature> on_host_;
  Buffer on_gpu_;
};

// In the order of MODES in the Python package.
enum class Mode : int { kSum, kMean, kMax, kNone };

void embedding_bag(Rows rows, Array indices, Array offsets, int64_t bags, Array weights,
                   Array positional, int64_t padding, bool skip, int mode, bool normalize,
                   Array out);
void table_batched_embedding_bag(const Features* features, Array indices, Array offsets,
                                 int64_t batch, Array weights, bool skip, int mode, Array out);

}  // namespace dispatch
