#include "bags/filter.h"

#include "runtime/binding.h"

namespace dispatch {
namespace {

template <class T>
void make_room(std::vector<T>& scratch, int64_t count) {
  if (count <= static_cast<int64_t>(scratch.size())) return;
  scratch = {};  // Its contents are dead, and a huge bag should not be held twice.
  scratch.shrink_to_fit();
  scratch.resize(count + count / 8);
}

float weight_at(const void* weights, int64_t position) {
  return weights ? read<float>(static_cast<const uint8_t*>(weights) + 4 * position) : 1.0f;
}

}  // namespace

template <class Index, bool Weighted>
int64_t BagFilter::keep(const Bags& bags, int64_t begin, int64_t end, int64_t kept) {
  const void* const source = bags.indices.data;
  const uint64_t rows = pooling_.remapping.data ? pooling_.remapping.count : rows_;
  const int64_t padding = pooling_.padding;
  int64_t* const indices = indices_.data();
  int64_t inside_count = 0;
  for (int64_t position = begin; position < end; ++position) {
    const int64_t index = read_once<Index>(source, position);
    const bool inside = static_cast<uint64_t>(index) < rows;
    indices[kept] = index;
    if constexpr (Weighted) {
      weights_[kept] =
          weight_at(bags.weights, position) * weight_at(pooling_.positional, position - begin);
    }
    inside_count += inside;
    kept += inside & (index != padding);
  }
  if (inside_count != end - begin && !pooling_.skip) throw InvalidInput{};
  return kept;
}

// Turns the ids kept in [begin, end) into rows, drops the pruned ones, and returns the new end.
int64_t BagFilter::remap(int64_t begin, int64_t end, bool weighted) {
  int64_t kept = begin;
  for (int64_t position = begin; position < end; ++position) {
    const int64_t row = pooling_.remapping[indices_[position]];
    if (row < -1 || row >= rows_) throw InvalidInput{};
    indices_[kept] = row;
    if (weighted) weights_[kept] = weights_[position];
    kept += row >= 0;
  }
  return kept;
}

Bags BagFilter::apply(const Bags& bags, int64_t first, int64_t last) {
  const bool weighted = bags.weights || pooling_.positional;
  int64_t begin = bags.edge(first);
  const int64_t limit = bags.edge(last);
  if (!bags.holds(begin, limit)) throw InvalidInput{};
  make_room(offsets_, last - first);
  if (pooling_.remapping.data) make_room(pruned_, last - first);
  make_room(indices_, limit - begin + 1);
  if (weighted) make_room(weights_, limit - begin + 1);

  const auto keep_bag =
      bags.indices.wide
          ? (weighted ? &BagFilter::keep<int64_t, true> : &BagFilter::keep<int64_t, false>)
          : (weighted ? &BagFilter::keep<int32_t, true> : &BagFilter::keep<int32_t, false>);
  int64_t kept = 0;
  for (int64_t bag = first; bag < last; ++bag) {
    const int64_t end = bags.edge(bag + 1);
    if (end < begin || end > limit) throw InvalidInput{};
    if (pooling_.positional && end - begin > pooling_.positional_count) throw InvalidInput{};
    offsets_[bag - first] = kept;
    kept = (this->*keep_bag)(bags, begin, end, kept);
    if (pooling_.remapping.data) {
      const int64_t ids_end = std::exchange(kept, remap(offsets_[bag - first], kept, weighted));
      pruned_[bag - first] = ids_end - kept;
    }
    begin = end;
  }
  return {{indices_.data(), kept, true},
          {offsets_.data(), last - first, true},
          weighted ? weights_.data() : nullptr};
}

}  // namespace dispatch
