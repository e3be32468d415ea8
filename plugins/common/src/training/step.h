// One optimizer step on one table.
#pragma once

#include "training/rule.h"
#include "training/uses.h"

namespace dispatch {

class TableStep {
 public:
  // `step` is a `dispatch.optim.Step`, and `rows` are those of its table number `table`.
  TableStep(const RuleSettings& settings, Value step, int64_t table, const Rows& rows);

  // Updates the rows in [first, last), which must start rows.
  void apply(const Uses& uses, int64_t first, int64_t last, float* scratch) const;
  static int64_t scratch_size(int64_t dim);

  // Adam on all of the rows [first, last), used or not, which have columns. `uses` are sorted.
  void sweep(const Uses& uses, int64_t first, int64_t last, float* tile) const;
  static int64_t tile_size(int64_t dim);

  const Rows& rows() const { return rows_; }

 private:
  template <Storage S>
  void sweep_values(int64_t row, int64_t count, const float* g) const;
  template <Rule R, Storage S, Cache To>
  void apply_as(const Uses& uses, int64_t first, int64_t last, float* scratch) const;
  template <Rule R, Storage S, Cache To, int Lines>
  void update_batch(const RowBatch& batch, const RowBatch& next, const RowBatch& far,
                    const float* rates) const;
  template <Rule R, Storage S>
  simd::Floats gradient_at(const RowGradient& gradient, int64_t column, int lanes) const;
  template <Rule R, Storage S>
  simd::Floats squares_of(const RowGradient& gradient) const;
  template <Rule R, Storage S>
  simd::Floats rowwise_rates(const RowBatch& batch) const;
  template <Rule R, Storage S, Cache To, int Lines>
  void update_row(const RowGradient& gradient, float rate, int64_t next_row) const;
  template <Rule R, Storage S, Cache To>
  void prefetch_value(int64_t row, int64_t column) const;
  template <Rule R, Cache To>
  void prefetch_state(int64_t row) const;

  RuleSettings settings_;
  Rows rows_;
  float* state_[2] = {};
  bool fills_lines_;  // Whether every row, and its state, starts a cache line.
  uint64_t noise_key_;
  float lr_;  // At 0 the table is not written, since 0 times an infinite step is NaN.
};

}  // namespace dispatch
