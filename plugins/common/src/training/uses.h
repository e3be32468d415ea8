// The uses of one table's rows, sorted by row. Summing a row's uses in that order gives its
// gradient with no atomics, so the bits depend on nothing but the input.
#pragma once

#include <vector>

#include "bags/pooling.h"
#include "rows/floats.h"
#include "runtime/binding.h"

namespace dispatch {

// Row `row` receives `factor` times the gradient of bag `bag`.
struct Use {
  int64_t row;
  uint32_t bag;
  float factor;
};

// A [bags, width] float32 gradient with contiguous rows.
struct Gradient {
  Gradient(Value value, int64_t bags, int64_t width);

  const uint8_t* data;
  int64_t stride;
};

// A row's gradient is `factor` times the floats at `values`.
struct RowGradient {
  int64_t row;
  const void* values;
  float factor;
};

class Uses {
 public:
  Uses(int64_t rows, int64_t dim) : rows_(rows), dim_(dim) {}

  void reserve(int64_t lookups) { uses_.reserve(lookups); }
  // Adds `count` bags, whose gradients start at `column`. Throws InvalidInput.
  void add(const Bags& bags, int64_t count, const Pooling& pooling, const Gradient& gradient,
           int64_t column);
  // Keeps a row's uses in the order in which they were added.
  void sort();

  int64_t size() const { return static_cast<int64_t>(uses_.size()); }
  int64_t row_at(int64_t position) const { return uses_[position].row; }
  // The first position at or after this one where a row starts, or the size.
  int64_t row_start(int64_t position) const;
  int64_t count_rows(int64_t first, int64_t last) const;

  // Where the row after the one at `position` starts.
  DISPATCH_INLINE int64_t next_row(int64_t position) const {
    const int64_t row = uses_[position].row;
    while (++position < size() && uses_[position].row == row) {
    }
    return position;
  }

  // Sums the row that starts at `position` into `sum` and returns where the next one starts.
  DISPATCH_INLINE int64_t sum_row(int64_t position, float* sum) const {
    const int64_t first = position, end = next_row(position), dim = dim_;
    for (; position < end; ++position) {
      const RowGradient use = take_use(position);
      const bool is_first = position == first;
      for_vectors(dim, [&](int64_t column, int lanes) DISPATCH_LAMBDA {
        const simd::Floats before = is_first ? simd::zero() : simd::load(sum + column);
        simd::store(sum + column, simd::fma(load_lanes(use.values, column, lanes),
                                            simd::splat(use.factor), before));
      });
    }
    return end;
  }

  // The row that starts at `position`, which moves on. Only a row with several uses needs `sum`.
  DISPATCH_INLINE RowGradient take_row(int64_t& position, float* sum) const {
    const int64_t row = uses_[position].row;
    if (position + 1 == size() || uses_[position + 1].row != row) return take_use(position++);
    position = sum_row(position, sum);
    return {row, sum, 1};
  }

  // How many floats `sum` must hold. Lanes past the row's end mean nothing.
  static int64_t sum_size(int64_t dim) { return round_up(dim, kLanes); }
  static constexpr int64_t kMostBytesAhead = 16 * kCacheLine;

 private:
  static constexpr int64_t kUsesAhead = 16;

  DISPATCH_INLINE RowGradient take_use(int64_t position) const {
    if (const int64_t later = position + kUsesAhead; later < size())
      prefetch_bytes(gradients_[uses_[later].bag], std::min(4 * dim_, kMostBytesAhead));
    const Use& use = uses_[position];
    return {use.row, gradients_[use.bag], use.factor};
  }

  int64_t rows_;
  int64_t dim_;
  std::vector<Use> uses_;
  std::vector<const uint8_t*> gradients_;
};

}  // namespace dispatch
