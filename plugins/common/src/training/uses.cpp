#include "training/uses.h"

#include <algorithm>
#include <memory>

#include "bags/filter.h"

namespace dispatch {

Gradient::Gradient(Value value, int64_t bags, int64_t width) {
  const Array array = value.array();
  require(array.kind == 'f' && array.itemsize == 4 && array.has_direct_rows() &&
              array.shape[0] == bags && array.shape[1] == width,
          "a float32 gradient like the pooled result");
  data = array.data;
  stride = array.strides[0];
}

void Uses::add(const Bags& bags, int64_t count, const Pooling& pooling, const Gradient& gradient,
               int64_t column) {
  require(gradients_.size() + count <= UINT32_MAX, "fewer than 2^32 bags");
  BagFilter filter(rows_, pooling);
  for (int64_t first = 0, last; first < count; first = last) {
    last = block_end(bags, first, count, kLookupsPerBlock);
    const Bags kept = filter.apply(bags, first, last);
    const auto* rows = static_cast<const int64_t*>(kept.indices.data);
    const auto* weights = static_cast<const float*>(kept.weights);
    uses_.resize(uses_.size() + kept.indices.count);
    Use* const added = uses_.data() + uses_.size() - kept.indices.count;
    for (int64_t bag = 0; bag < last - first; ++bag) {
      const int64_t begin = kept.edge(bag), end = kept.edge(bag + 1);
      const float share = pooling.mode == Mode::kMean
                              ? 1.0f / static_cast<float>(end - begin + filter.pruned(bag))
                              : 1.0f;
      const auto number = static_cast<uint32_t>(gradients_.size());
      gradients_.push_back(gradient.data + (first + bag) * gradient.stride + 4 * column);
      for (int64_t position = begin; position < end; ++position) {
        added[position] = {rows[position], number, weights ? weights[position] * share : share};
      }
    }
  }
}

// A radix sort, least significant digit first, with no more counters than there are uses to count.
void Uses::sort() {
  constexpr int kMostDigitBits = 11, kLeastDigitBits = 4;
  const int64_t count = size();
  if (count < 2 || rows_ < 2) return;
  const int bits = 64 - __builtin_clzll(rows_ - 1);
  const int widest = std::clamp(63 - __builtin_clzll(count), kLeastDigitBits, kMostDigitBits);
  const int digit_bits = static_cast<int>(ceil_div(bits, ceil_div(bits, widest)));
  const int64_t mask = (1 << digit_bits) - 1;
  const std::unique_ptr<Use[]> spare(new Use[count]);
  Use *from = uses_.data(), *to = spare.get();
  int64_t starts[1 << kMostDigitBits];
  for (int shift = 0; shift < bits; shift += digit_bits, std::swap(from, to)) {
    std::fill_n(starts, mask + 1, 0);
    for (int64_t position = 0; position < count; ++position)
      ++starts[from[position].row >> shift & mask];
    for (int64_t digit = 0, total = 0; digit <= mask; ++digit)
      total += std::exchange(starts[digit], total);
    for (int64_t position = 0; position < count; ++position)
      to[starts[from[position].row >> shift & mask]++] = from[position];
  }
  if (from != uses_.data()) std::copy_n(from, count, uses_.data());
}

int64_t Uses::row_start(int64_t position) const {
  if (position <= 0 || position >= size()) return std::clamp<int64_t>(position, 0, size());
  const int64_t row = uses_[position - 1].row;
  const auto is_same_row = [row](const Use& use) { return use.row == row; };
  return std::partition_point(uses_.begin() + position, uses_.end(), is_same_row) - uses_.begin();
}

int64_t Uses::count_rows(int64_t first, int64_t last) const {
  int64_t count = first < last;
  for (int64_t position = first + 1; position < last; ++position)
    count += uses_[position].row != uses_[position - 1].row;
  return count;
}

}  // namespace dispatch
