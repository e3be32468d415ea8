#include "training/step.h"

#include <cmath>

#include "training/rounding.h"

namespace dispatch {
namespace {

using simd::Floats;

constexpr int state_count(Rule rule) {
  return rule == Rule::kSgd ? 0 : rule == Rule::kAdam ? 2 : 1;
}

constexpr int kRowsAhead = 16;

}  // namespace

Rule rule_named(const std::string& name) {
  if (name == "adagrad") return Rule::kAdagrad;
  if (name == "rowwise_adagrad") return Rule::kRowwiseAdagrad;
  require(name == "sgd" || name == "adam", "a known optimizer");
  return name == "adam" ? Rule::kAdam : Rule::kSgd;
}

TableStep::TableStep(Rule rule, Value step, int64_t table, const Rows& rows)
    : rule_(rule), rows_(rows) {
  static _object* const kNames[] = {Value::intern("lr"), Value::intern("eps"),
                                    Value::intern("weight_decay"), Value::intern("beta1"),
                                    Value::intern("beta2")};
  static _object* const kSeed = Value::intern("seed");
  static _object* const kNumber = Value::intern("number");
  static _object* const kState = Value::intern("state");
  require(!is_quantized(rows.storage), "a float table");
  const int64_t number = step.member(kNumber).integer();
  noise_key_ = noise_key(step.member(kSeed).integer(), number, table);
  lr_ = static_cast<float>(step.member(kNames[0]).real());
  eps_ = static_cast<float>(step.member(kNames[1]).real());
  weight_decay_ = static_cast<float>(step.member(kNames[2]).real());
  for (int slot = 0; slot < state_count(rule); ++slot) {
    const int64_t size = rows.count * (rule == Rule::kRowwiseAdagrad ? 1 : rows.dim);
    state_[slot] =
        static_cast<float*>(const_cast<void*>(step.member(kState)[table][slot].floats(size)));
    const double beta = step.member(kNames[3 + slot]).real();
    kept_[slot] = static_cast<float>(beta);
    added_[slot] = static_cast<float>(1 - beta);
    corrections_[slot] = static_cast<float>(1 / (1 - std::pow(beta, static_cast<double>(number))));
  }
}

template <Rule R, Storage S>
DISPATCH_INLINE Floats TableStep::gradient_at(const RowGradient& gradient, int64_t column,
                                              int lanes) const {
  const Floats g =
      simd::mul(load_lanes(gradient.values, column, lanes), simd::splat(gradient.factor));
  // Zero times an infinite weight would be NaN.
  if (R != Rule::kRowwiseAdagrad || weight_decay_ == 0) return g;
  const Floats weights = load_lanes<S>(rows_.values + gradient.row * rows_.stride, column, lanes);
  return simd::fma(weights, simd::splat(weight_decay_), g);
}

template <Storage S>
DISPATCH_INLINE Floats TableStep::squares_of(const RowGradient& gradient) const {
  Floats squares = simd::zero();
  for_vectors(rows_.dim, [&](int64_t column, int lanes) DISPATCH_LAMBDA {
    Floats g = gradient_at<Rule::kRowwiseAdagrad, S>(gradient, column, lanes);
    if (lanes < kLanes) g = simd::select(simd::first_lanes(lanes), g, simd::zero());
    squares = simd::fma(g, g, squares);
  });
  return squares;
}

// One lane to a row, so that eight rows share the wait for two divisions and a root.
DISPATCH_INLINE void TableStep::rowwise_rates(const RowGradient* gradients, int count,
                                              const Floats (&squares)[kLanes], float* rates) const {
  const Floats dim = simd::splat(static_cast<float>(std::max<int64_t>(rows_.dim, 1)));
  float totals[kLanes];
  simd::store(totals, simd::div(simd::sum_of_each(squares), dim));
  for (int lane = 0; lane < count; ++lane)
    totals[lane] = state_[0][gradients[lane].row] += totals[lane];
  const Floats divisors = simd::add(simd::sqrt(simd::load(totals)), simd::splat(eps_));
  simd::store(rates, simd::div(simd::splat(-lr_), divisors));
}

template <Rule R, Storage S>
DISPATCH_INLINE void TableStep::update_row(const RowGradient& gradient, float rate) const {
  const int64_t row = gradient.row, dim = rows_.dim;
  const RowWriter<S> weights(const_cast<uint8_t*>(rows_.values) + row * rows_.stride, noise_key_,
                             row);
  const Floats eps = simd::splat(eps_), rates = simd::splat(rate);
  for_vectors(dim, [&](int64_t column, int lanes) DISPATCH_LAMBDA {
    const Floats g = gradient_at<R, S>(gradient, column, lanes), w = weights.load(column, lanes);
    const auto moved = [&](int slot, auto change) DISPATCH_LAMBDA {
      const Floats value = change(load_lanes(state_[slot], row * dim + column, lanes));
      store_lanes(state_[slot] + row * dim + column, value, lanes);
      return value;
    };
    Floats direction = g;
    if constexpr (R == Rule::kAdagrad) {
      const Floats h = moved(0, [&](Floats old) DISPATCH_LAMBDA { return simd::fma(g, g, old); });
      direction = simd::div(g, simd::add(simd::sqrt(h), eps));
    } else if constexpr (R == Rule::kAdam) {
      const auto corrected = [&](int slot, Floats next) DISPATCH_LAMBDA {
        const Floats moment = moved(slot, [&](Floats old) DISPATCH_LAMBDA {
          return simd::fma(next, simd::splat(added_[slot]),
                           simd::mul(old, simd::splat(kept_[slot])));
        });
        return simd::mul(moment, simd::splat(corrections_[slot]));
      };
      direction =
          simd::div(corrected(0, g), simd::add(simd::sqrt(corrected(1, simd::mul(g, g))), eps));
      if (weight_decay_ != 0) direction = simd::fma(w, simd::splat(weight_decay_), direction);
    }
    weights.store(column, lanes, simd::fma(direction, rates, w));
  });
}

template <Rule R, Storage S>
DISPATCH_INLINE void TableStep::prefetch_row(int64_t row) const {
  prefetch_bytes(rows_.values + row * rows_.stride,
                 std::min(value_bytes(S, rows_.dim), Uses::kMostBytesAhead));
  if constexpr (R == Rule::kRowwiseAdagrad)
    return prefetch(reinterpret_cast<uintptr_t>(state_[0] + row));
  for (int slot = 0; slot < state_count(R); ++slot)
    prefetch_bytes(state_[slot] + row * rows_.dim, std::min(4 * rows_.dim, Uses::kMostBytesAhead));
}

template <Rule R, Storage S>
void TableStep::apply_as(const Uses& uses, int64_t first, int64_t last, float* scratch) const {
  const TableStep self = *this;  // A copy, which stores to the table cannot alias.
  int64_t later = first;
  const auto look_ahead = [&]() DISPATCH_LAMBDA {
    if (later >= last) return;
    self.prefetch_row<R, S>(uses.row_at(later));
    later = uses.next_row(later);
  };
  for (int row = 0; row < kRowsAhead; ++row) look_ahead();

  for (int64_t position = first; position < last;) {
    RowGradient gradients[kLanes];
    Floats squares[kLanes] = {};
    int count = 0;
    for (; count < kLanes && position < last; ++count) {
      gradients[count] = uses.take_row(position, scratch + count * Uses::sum_size(self.rows_.dim));
      if constexpr (R == Rule::kRowwiseAdagrad)
        squares[count] = self.squares_of<S>(gradients[count]);
    }
    float rates[kLanes];
    simd::store(rates, simd::splat(-self.lr_));
    if constexpr (R == Rule::kRowwiseAdagrad) self.rowwise_rates(gradients, count, squares, rates);
    for (int lane = 0; lane < count; ++lane) {
      look_ahead();
      self.update_row<R, S>(RowGradient{gradients[lane]}, rates[lane]);
    }
  }
}

void TableStep::apply(const Uses& uses, int64_t first, int64_t last, float* scratch) const {
  with_float_storage(rows_.storage, [&](auto storage) {
    unroll<4>([&](auto number) {
      constexpr auto kRule = static_cast<Rule>(decltype(number)::value);
      if (rule_ == kRule) apply_as<kRule, decltype(storage)::value>(uses, first, last, scratch);
    });
  });
}

}  // namespace dispatch
