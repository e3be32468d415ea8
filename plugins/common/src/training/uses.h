// The uses of one table's rows, grouped by row. Summing a row's uses in the order of the input
// gives its gradient with no atomics, so the bits depend on nothing but the input.
#pragma once

#include <cstddef>
#include <vector>

#include "bags/pooling.h"
#include "rows/floats.h"
#include "runtime/binding.h"

namespace dispatch {

// Row `row` receives `factor` times the gradient of bag `bag`.
struct Use {
  Use() {}  // Leaves it unset, so that growing a vector of them costs nothing.
  Use(int64_t row, uint32_t bag, float factor) : row(row), bag(bag), factor(factor) {}

  uint64_t gradient_key() const {
    return read<uint64_t>(reinterpret_cast<const uint8_t*>(this) + offsetof(Use, bag));
  }

  int64_t row;
  uint32_t bag;
  float factor;
};

// A [bags, width] float32 gradient with contiguous rows.
struct Gradient {
  Gradient(Value value, int64_t bags, int64_t width);

  const uint8_t* row(int64_t bag) const { return data + bag * stride; }

  const uint8_t* data;
  int64_t stride;
};

// A row's gradient is `factor` times the floats at `values`.
struct RowGradient {
  int64_t row;
  const void* values;
  float factor;
};

// A view of some rows' gradients.
class RowGradients {
 public:
  // Past a batch's count it is some row or other, which does no harm to prefetch.
  DISPATCH_INLINE int64_t row(int lane) const { return uses_[lane].row; }
  DISPATCH_INLINE RowGradient operator[](int lane) const {
    return {uses_[lane].row, gradients_[uses_[lane].bag], uses_[lane].factor};
  }

 protected:
  const Use* uses_;
  const uint8_t* const* gradients_;
};

// The gradients of up to `kSize` different rows. The view is of the `Uses`, or of sums kept here.
class RowBatch : public RowGradients {
 public:
  static constexpr int kSize = kLanes;

  RowBatch() {
    std::fill_n(summed_, kSize, Use{0, 0, 0});
    uses_ = summed_;
    gradients_ = sums_;
  }
  RowBatch(const RowBatch&) = delete;

  DISPATCH_INLINE int count() const { return count_; }
  // Neighbours from one bag, with one factor, have one gradient and make a run.
  DISPATCH_INLINE int run_count() const { return run_count_; }
  DISPATCH_INLINE int run_of(int lane) const { return runs_[lane]; }
  DISPATCH_INLINE int run_start(int run) const { return run_starts_[run]; }

 private:
  friend class Uses;

  // It has no branch, since the lengths of runs cannot be predicted.
  DISPATCH_INLINE void find_runs() {
    const Use* const uses = uses_;
    int count = 1;
    runs_[0] = run_starts_[0] = 0;
#pragma GCC unroll 16
    for (int lane = 1; lane < kSize; ++lane) {
      run_starts_[count] = lane;
      count += uses[lane].gradient_key() != uses[lane - 1].gradient_key();
      runs_[lane] = count - 1;
    }
    run_count_ = count;
  }

  int count_ = 0, run_count_ = 0;
  int runs_[kSize], run_starts_[kSize];
  Use summed_[kSize];
  const uint8_t* sums_[kSize];
};

class Uses {
 public:
  Uses(int64_t rows, int64_t dim) : rows_(rows), dim_(dim) {}

  void reserve(int64_t lookups) { uses_.reserve(lookups); }
  // Adds `count` bags, whose gradients start at `column`. Throws InvalidInput.
  void add(const Bags& bags, int64_t count, const Pooling& pooling, const Gradient& gradient,
           int64_t column);
  // Adds the indices from `begin` on, each with the gradient's row at its own position.
  void add_unpooled(Integers indices, int64_t begin, const Pooling& pooling, Gradient gradient);
  // Both bring each row's uses together, in the order in which they were added. `group` is faster,
  // and leaves the rows in no particular order.
  void sort();
  void group();

  int64_t size() const { return static_cast<int64_t>(uses_.size()); }
  Use& operator[](int64_t position) { return uses_[position]; }
  const Use& operator[](int64_t position) const { return uses_[position]; }
  int64_t row_at(int64_t position) const { return uses_[position].row; }
  // The first position at or after this one where a row starts, or the size.
  int64_t row_start(int64_t position) const;
  // After `sort`: the first position whose row is this one or a later one, or the size.
  int64_t first_from(int64_t row) const;
  int64_t count_rows(int64_t first, int64_t last) const;

  // Where the row after the one at `position` starts.
  DISPATCH_INLINE int64_t next_row(int64_t position) const {
    const int64_t row = uses_[position].row;
    while (++position < size() && uses_[position].row == row) {
    }
    return position;
  }

  // It also fetches a later use's gradient.
  DISPATCH_INLINE RowGradient take_use(int64_t position) const {
    if (const int64_t later = position + kUsesAhead; later < size())
      prefetch_gradient(gradients_[uses_[later].bag], dim_);
    const Use& use = uses_[position];
    return {use.row, gradients_[use.bag], use.factor};
  }

  // Sums the row that starts at `position` into `sum` and returns where the next one starts.
  DISPATCH_INLINE int64_t sum_row(int64_t position, float* sum) const {
    if (!is_only_use(position)) return sum_uses(position, sum);
    const RowGradient use = take_use(position);
    for_vectors(dim_, [&](int64_t column, int lanes) DISPATCH_LAMBDA {
      const simd::Floats values = load_lanes(use.values, column, lanes);
      simd::store(sum + column, simd::fma(values, simd::splat(use.factor), simd::zero()));
    });
    return position + 1;
  }

  // Takes the rows from `position`, which moves on, up to `last`. Rows with several uses go to
  // `sums`.
  void take(int64_t& position, int64_t last, float* sums, RowBatch& batch) const;

  // How many floats `sum` and `sums` must hold. Lanes past the row's end mean nothing.
  static int64_t sum_size(int64_t dim) { return round_up(dim, kLanes); }
  static int64_t batch_size(int64_t dim) { return RowBatch::kSize * sum_size(dim); }

  static DISPATCH_INLINE void prefetch_gradient(const void* values, int64_t dim) {
    prefetch_bytes(values, std::min(4 * dim, kMostBytesAhead));
  }

 private:
  static constexpr int64_t kUsesAhead = 16, kListsAhead = 64, kMostBytesAhead = 16 * kCacheLine;

  // For the position where a row starts.
  DISPATCH_INLINE bool is_only_use(int64_t position) const {
    return position + 1 == size() || row_at(position + 1) != row_at(position);
  }
  int64_t sum_uses(int64_t position, float* sum) const;
  void take_summed(int64_t& position, int64_t last, float* sums, RowBatch& batch) const;

  int64_t rows_;
  int64_t dim_;
  int64_t singles_ = 0;  // So many of the first uses have their rows to themselves.
  std::vector<Use> uses_;
  std::vector<const uint8_t*> gradients_;
};

}  // namespace dispatch
