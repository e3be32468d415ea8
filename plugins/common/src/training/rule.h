// An optimizer's settings for one step, and the arithmetic that its kernels share.
#pragma once

#include "bits.h"
#include "runtime/binding.h"

namespace dispatch {

enum class Rule { kSgd, kAdagrad, kRowwiseAdagrad, kAdam, kDecayedRowwiseAdagrad };
Rule rule_named(const std::string& name);

struct RuleSettings {
  // `step` is a `dispatch.optim.Step`. A coupled decay is added to Adam's gradient.
  RuleSettings(Rule rule, bool is_coupled, Value step);

  // value / (sqrt(squares) + eps). With an eps of 0 the divisor can be 0, and then nothing moves.
  DISPATCH_INLINE simd::Floats over_root(simd::Floats value, simd::Floats squares) const {
    const simd::Floats divisor = simd::add(simd::sqrt(squares), simd::splat(eps));
    return simd::select(simd::equal(divisor, simd::zero()), simd::zero(),
                        simd::div(value, divisor));
  }

  // Adam's moment number `slot`, after it has taken in `next`.
  DISPATCH_INLINE simd::Floats averaged(int slot, simd::Floats old, simd::Floats next) const {
    return simd::fma(next, simd::splat(added[slot]), simd::mul(old, simd::splat(kept[slot])));
  }

  // Steps the moments, and returns what the rate multiplies. A decay of 0 is left out: times an
  // infinite weight it would be NaN.
  DISPATCH_INLINE simd::Floats adam(simd::Floats g, simd::Floats w, simd::Floats& m,
                                    simd::Floats& v) const {
    if (decays_gradient) g = simd::fma(w, simd::splat(weight_decay), g);
    m = averaged(0, m, g);
    v = averaged(1, v, simd::mul(g, g));
    const simd::Floats direction = over_root(simd::mul(m, simd::splat(corrections[0])),
                                             simd::mul(v, simd::splat(corrections[1])));
    return decays_weight ? simd::fma(w, simd::splat(weight_decay), direction) : direction;
  }

  Rule rule;
  uint64_t seed, number;
  float eps, weight_decay;
  bool decays_gradient, decays_weight;
  // Adam's, for each moment: the shares of the old and of the new value, and the bias correction.
  float kept[2], added[2], corrections[2];
};

}  // namespace dispatch
