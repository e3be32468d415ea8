#include "training/step.h"

#include <cmath>

#include "training/rounding.h"

namespace dispatch {
namespace {

using simd::Floats;

constexpr int state_count(Rule rule) {
  return rule == Rule::kSgd ? 0 : rule == Rule::kAdam ? 2 : 1;
}

float sum_of_lanes(Floats vector) {
  float lanes[kLanes];
  simd::store(lanes, vector);
  return ((lanes[0] + lanes[4]) + (lanes[1] + lanes[5])) +
         ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7]));
}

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
DISPATCH_INLINE void TableStep::update_row(int64_t row, float* gradient) const {
  const int64_t dim = rows_.dim;
  const RowWriter<S> weights(const_cast<uint8_t*>(rows_.values) + row * rows_.stride, noise_key_,
                             row);
  const Floats eps = simd::splat(eps_), decay = simd::splat(weight_decay_);
  const bool decays = weight_decay_ != 0;  // Zero times an infinite weight would be NaN.
  float rate = -lr_;
  if constexpr (R == Rule::kRowwiseAdagrad) {
    Floats squares = simd::zero();
    for_vectors(dim, [&](int64_t column, int lanes) DISPATCH_LAMBDA {
      Floats g = simd::load(gradient + column);
      if (decays)
        simd::store(gradient + column, g = simd::fma(weights.load(column, lanes), decay, g));
      if (lanes < kLanes) g = simd::select(simd::first_lanes(lanes), g, simd::zero());
      squares = simd::fma(g, g, squares);
    });
    state_[0][row] += sum_of_lanes(squares) / static_cast<float>(std::max<int64_t>(dim, 1));
    rate /= std::sqrt(state_[0][row]) + eps_;
  }
  const Floats rates = simd::splat(rate);
  for_vectors(dim, [&](int64_t column, int lanes) DISPATCH_LAMBDA {
    const Floats g = simd::load(gradient + column), w = weights.load(column, lanes);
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
      if (decays) direction = simd::fma(w, decay, direction);
    }
    weights.store(column, lanes, simd::fma(direction, rates, w));
  });
}

template <Rule R, Storage S>
void TableStep::apply_as(const Uses& uses, int64_t first, int64_t last, float* sum) const {
  const TableStep self = *this;  // A copy, which stores to the table cannot alias.
  const int64_t state_width = R == Rule::kRowwiseAdagrad ? 1 : rows_.dim;
  const int64_t row_bytes = std::min(value_bytes(S, rows_.dim), Uses::kMostBytesAhead);
  const int64_t state_bytes = std::min(4 * state_width, Uses::kMostBytesAhead);
  const auto look_ahead = [&](int64_t row) DISPATCH_LAMBDA {
    prefetch_bytes(self.rows_.values + row * self.rows_.stride, row_bytes);
    for (int slot = 0; slot < state_count(R); ++slot)
      prefetch_bytes(self.state_[slot] + row * state_width, state_bytes);
  };
  for (int64_t position = first; position < last;) {
    const int64_t row = uses.row_at(position);
    position = uses.sum_row(position, sum, look_ahead);
    self.update_row<R, S>(row, sum);
  }
}

void TableStep::apply(const Uses& uses, int64_t first, int64_t last, float* sum) const {
  with_float_storage(rows_.storage, [&](auto storage) {
    unroll<4>([&](auto number) {
      constexpr auto kRule = static_cast<Rule>(decltype(number)::value);
      if (rule_ == kRule) apply_as<kRule, decltype(storage)::value>(uses, first, last, sum);
    });
  });
}

}  // namespace dispatch
