#include "training/step.h"

#include "training/rounding.h"

namespace dispatch {
namespace {

using simd::Floats;

_object* const kRates = Value::intern("rates");
_object* const kState = Value::intern("state");

constexpr int state_count(Rule rule) {
  return rule == Rule::kSgd ? 0 : rule == Rule::kAdam ? 2 : 1;
}

constexpr bool is_rowwise(Rule rule) {
  return rule == Rule::kRowwiseAdagrad || rule == Rule::kDecayedRowwiseAdagrad;
}

constexpr bool has_state_per_value(Rule rule) {
  return rule == Rule::kAdagrad || rule == Rule::kAdam;
}

// Rows are fetched about so many bytes ahead, and gradients and row-wise state a little further.
constexpr int64_t kBytesAhead = 8192;
constexpr int kMostRowsAhead = 32, kRowsFurther = 16;
constexpr unsigned kRing = 64 / kLanes;
static_assert(kMostRowsAhead + kRowsFurther < kRing * RowBatch::kSize);

constexpr int kLineValues = kCacheLine / 4;
// Memory serves a row fastest when its lines are asked for together, up to so many.
constexpr int kMostLines = 16;

}  // namespace

TableStep::TableStep(const RuleSettings& settings, Value step, int64_t table, const Rows& rows)
    : settings_(settings), rows_(rows) {
  require(is_float(rows.storage), "a float table");
  const Rule rule = settings.rule;
  noise_key_ = noise_key(settings.seed, settings.number, table);
  lr_ = static_cast<float>(step.member(kRates)[table].real());
  uintptr_t starts = reinterpret_cast<uintptr_t>(rows.values) | rows.stride;
  for (int slot = 0; slot < state_count(rule); ++slot) {
    const int64_t size = rows.count * (has_state_per_value(rule) ? rows.dim : 1);
    state_[slot] =
        static_cast<float*>(const_cast<void*>(step.member(kState)[table][slot].floats(size)));
    if (has_state_per_value(rule))
      starts |= reinterpret_cast<uintptr_t>(state_[slot]) | 4 * rows.dim;
  }
  fills_lines_ = starts % kCacheLine == 0;
}

template <Rule R, Storage S>
DISPATCH_INLINE Floats TableStep::gradient_at(const RowGradient& gradient, int64_t column,
                                              int lanes) const {
  const Floats g =
      simd::mul(load_lanes(gradient.values, column, lanes), simd::splat(gradient.factor));
  if (R != Rule::kDecayedRowwiseAdagrad) return g;
  const Floats weights = load_lanes<S>(rows_.values + gradient.row * rows_.stride, column, lanes);
  return simd::fma(weights, simd::splat(settings_.weight_decay), g);
}

template <Rule R, Storage S>
DISPATCH_INLINE Floats TableStep::squares_of(const RowGradient& gradient) const {
  Floats squares = simd::zero();
  for_vectors(rows_.dim, [&](int64_t column, int lanes) DISPATCH_LAMBDA {
    Floats g = gradient_at<R, S>(gradient, column, lanes);
    if (lanes < kLanes) g = simd::select(simd::first_lanes(lanes), g, simd::zero());
    squares = simd::fma(g, g, squares);
  });
  return squares;
}

// One lane to a row, so that they share the wait for two divisions and a root.
template <Rule R, Storage S>
DISPATCH_INLINE Floats TableStep::rowwise_rates(const RowBatch& batch) const {
  // A decay sets the rows of a run apart.
  constexpr bool kByRuns = R != Rule::kDecayedRowwiseAdagrad;
  Floats squares[kLanes];
  unroll<kLanes>([&](int lane) DISPATCH_LAMBDA { squares[lane] = simd::zero(); });
  for (int at = 0; at < (kByRuns ? batch.run_count() : batch.count()); ++at)
    squares[at] = squares_of<R, S>(batch[kByRuns ? batch.run_start(at) : at]);
  const Floats dim = simd::splat(static_cast<float>(std::max<int64_t>(rows_.dim, 1)));
  float means[kLanes], totals[kLanes] = {};
  simd::store(means, simd::div(simd::sum_of_each(squares), dim));
  for (int lane = 0; lane < batch.count(); ++lane)
    totals[lane] = state_[0][batch.row(lane)] += means[kByRuns ? batch.run_of(lane) : lane];
  return settings_.over_root(simd::splat(-lr_), simd::load(totals));
}

// A weight, and any state that it has to itself.
template <Rule R, Storage S, Cache To>
DISPATCH_INLINE void TableStep::prefetch_value(int64_t row, int64_t column) const {
  prefetch<To>(reinterpret_cast<uintptr_t>(rows_.values) + row * rows_.stride +
               column * (bits_of(S) / 8));
  for (int slot = 0; has_state_per_value(R) && slot < state_count(R); ++slot)
    prefetch<To>(reinterpret_cast<uintptr_t>(state_[slot]) + 4 * (row * rows_.dim + column));
}

template <Rule R, Cache To>
DISPATCH_INLINE void TableStep::prefetch_state(int64_t row) const {
  if constexpr (is_rowwise(R)) prefetch<To>(reinterpret_cast<uintptr_t>(state_[0] + row));
}

// Fetches `next_row` on the way. Unless `Lines` is 0, a row is whole groups of so many cache lines.
template <Rule R, Storage S, Cache To, int Lines>
DISPATCH_INLINE void TableStep::update_row(const RowGradient& gradient, float rate,
                                           int64_t next_row) const {
  const int64_t row = gradient.row, dim = rows_.dim;
  const RowWriter<S> weights(const_cast<uint8_t*>(rows_.values) + row * rows_.stride, noise_key_,
                             row);
  const Floats rates = simd::splat(rate);
  const bool moves = lr_ != 0;
  const auto update = [&](int64_t column, int lanes) DISPATCH_LAMBDA {
    const Floats g = gradient_at<R, S>(gradient, column, lanes), w = weights.load(column, lanes);
    const int64_t at = row * dim + column;
    Floats direction = g;
    if constexpr (R == Rule::kAdagrad) {
      const Floats h = simd::fma(g, g, load_lanes(state_[0], at, lanes));
      store_lanes(state_[0] + at, h, lanes);
      direction = settings_.over_root(g, h);
    } else if constexpr (R == Rule::kAdam) {
      Floats m = load_lanes(state_[0], at, lanes), v = load_lanes(state_[1], at, lanes);
      direction = settings_.adam(g, w, m, v);
      store_lanes(state_[0] + at, m, lanes);
      store_lanes(state_[1] + at, v, lanes);
    }
    if (!has_state_per_value(R) || moves)
      weights.store(column, lanes, simd::fma(direction, rates, w));
  };
  // The last value may lie on a line of its own.
  if (!fills_lines_) prefetch_value<R, S, To>(next_row, dim - 1);
  if constexpr (Lines == 0) {
    for_vectors(dim, [&](int64_t column, int lanes) DISPATCH_LAMBDA {
      prefetch_value<R, S, To>(next_row, column);
      update(column, lanes);
    });
  } else {
    int64_t start = 0;
    do {
      unroll<Lines>([&](int line) DISPATCH_LAMBDA {
        prefetch_value<R, S, To>(next_row, start + line * kLineValues);
      });
      unroll<Lines * kLineValues / kLanes>(
          [&](int vector) DISPATCH_LAMBDA { update(start + vector * kLanes, kLanes); });
    } while ((start += Lines * kLineValues) < dim);
  }
}

// Requests go out evenly between the rows: memory idles after a burst, and drops a long one. The
// fewer instructions a row takes, the more misses overlap, so this loop has the registers to
// itself.
template <Rule R, Storage S, Cache To, int Lines>
__attribute__((noinline)) void TableStep::update_batch(const RowBatch& batch, const RowBatch& next,
                                                       const RowBatch& far,
                                                       const float* rates) const {
  const TableStep self = *this;  // A copy, which stores to the table cannot alias.
  const RowGradients now = batch, soon = next, later = far;
  for (int lane = 0, count = batch.count(); lane < count; ++lane) {
    self.prefetch_state<R, To>(later.row(lane));
    self.update_row<R, S, To, Lines>(now[lane], rates[lane], soon.row(lane));
  }
}

int64_t TableStep::scratch_size(int64_t dim) { return kRing * Uses::batch_size(dim); }

// The batches pass through a ring: one is updated while the later ones arrive from memory.
template <Rule R, Storage S, Cache To>
void TableStep::apply_as(const Uses& uses, int64_t first, int64_t last, float* scratch) const {
  const int64_t dim = rows_.dim;
  const int64_t row_bytes = value_bytes(S, dim) + has_state_per_value(R) * state_count(R) * 4 * dim;
  const int64_t rows_ahead = std::min<int64_t>(kBytesAhead / (row_bytes + 1) + 1, kMostRowsAhead);
  const auto near = static_cast<unsigned>(ceil_div(rows_ahead, RowBatch::kSize));
  const unsigned lead = near + kRowsFurther / RowBatch::kSize;
  auto update = &TableStep::update_batch<R, S, To, 0>;
  // The other steps spend their time on arithmetic.
  if constexpr (S == Storage::kF32 && !has_state_per_value(R)) {
    unroll<kMostLines>([&](auto less) {
      constexpr int kLines = decltype(less)::value + 1;
      if (dim > 0 && dim % (kLines * kLineValues) == 0)
        update = &TableStep::update_batch<R, S, To, kLines>;
    });
  }
  RowBatch ring[kRing];
  for (unsigned turn = 0, turns_left = lead; turns_left > 0; ++turn) {
    turns_left -= first == last;
    const RowBatch &batch = ring[turn % kRing], &next = ring[(turn + near) % kRing];
    RowBatch& far = ring[(turn + lead) % kRing];
    uses.take(first, last, scratch + turn % kRing * Uses::batch_size(dim), far);
    if (batch.count() > 0) {
      float rates[RowBatch::kSize];
      if constexpr (is_rowwise(R)) {
        simd::store(rates, rowwise_rates<R, S>(batch));
      } else {
        simd::store(rates, simd::splat(-lr_));
      }
      if (has_state_per_value(R) || lr_ != 0) (this->*update)(batch, next, far, rates);
      continue;
    }
    // The first turns only fetch.
    for (int lane = 0; lane < far.count(); ++lane) prefetch_state<R, To>(far.row(lane));
    for (int lane = 0; lane < next.count(); ++lane) {
      for (int64_t column = 0; column < dim; column += kLineValues)
        prefetch_value<R, S, To>(next.row(lane), column);
    }
  }
}

void TableStep::apply(const Uses& uses, int64_t first, int64_t last, float* scratch) const {
  if (first == last) return;
  with_float_storage(rows_.storage, [&](auto storage) {
    unroll<5>([&](auto number) {
      constexpr auto kRule = static_cast<Rule>(decltype(number)::value);
      if (settings_.rule != kRule) return;
      with_cache(rows_.cache, [&](auto to) {
        apply_as<kRule, decltype(storage)::value, to()>(uses, first, last, scratch);
      });
    });
  });
}

}  // namespace dispatch
