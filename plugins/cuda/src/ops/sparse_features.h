// Reordering and sharding the features of a batch. `lengths` is [features, batch]. Both ops wait
// for their checks, and then queue the rest.
#pragma once

#include <functional>
#include <tuple>
#include <vector>

#include "runtime/array.h"

namespace dispatch {

// An array whose items move: where they are, where they go, and the bytes of one.
using Moved = std::tuple<Array, Array, int64_t>;
// Given the number of items in the result, it makes the new values and any new weights.
using ItemAllocator = std::function<std::vector<Moved>(int64_t)>;

void permute_sparse_features(Array permutation, Array lengths, int64_t features, int64_t total,
                             Array new_lengths, const ItemAllocator& allocate);
// `weights` has absent arrays if there are none.
void block_bucketize(Array lengths, Array indices, Array block_sizes, int64_t shards,
                     const Moved& weights, Array new_lengths, Array new_indices, Array positions);

}  // namespace dispatch
