#include "gemm/activation.h"

#include "gemm_lanes.h"
#include "rows/floats.h"

namespace dispatch::gemm {
namespace {

using namespace simd;

// The first coefficient is the constant one.
template <int Count>
DISPATCH_INLINE Floats polynomial(Floats x, const float (&coefficients)[Count]) {
  Floats sum = splat(coefficients[Count - 1]);
  unroll<Count - 1>(
      [&](int step) DISPATCH_LAMBDA { sum = fma(sum, x, splat(coefficients[Count - 2 - step])); });
  return sum;
}

// For x <= 0, exp(x) is `power * (1 + rest)`. Below float32's normal range, `power` is 0.
struct Exponential {
  DISPATCH_INLINE explicit Exponential(Floats x) {
    constexpr float kLog2E = 1.44269504f, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
    constexpr float kTaylor[] = {1, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040};
    // Adding this leaves a whole number in the low bits, with the bias of an exponent.
    constexpr float kRounder = 0x1.8p23f + 127;
    x = max(x, splat(-88));
    const Floats lifted = fma(x, splat(kLog2E), splat(kRounder));
    const Floats whole = sub(lifted, splat(kRounder));
    const Floats part = fma(whole, splat(-kLn2Low), fma(whole, splat(-kLn2High), x));
    power = as_floats(mul(as_ints(lifted), splat_int(1 << 23)));
    rest = mul(part, polynomial(part, kTaylor));
  }

  DISPATCH_INLINE Floats value() const { return fma(power, rest, power); }
  DISPATCH_INLINE Floats minus_one() const { return fma(power, rest, sub(power, splat(1))); }

  Floats power, rest;
};

DISPATCH_INLINE Floats size_of(Floats x) {
  return as_floats(bit_and(as_ints(x), splat_int(0x7FFFFFFF)));
}

// Not NaN where `x` is.
DISPATCH_INLINE Floats logistic(Floats x) {
  const Floats tail = Exponential(sub(zero(), size_of(x))).value();
  return div(select(less(x, zero()), tail, splat(1)), add(splat(1), tail));
}

DISPATCH_INLINE Floats gelu(Floats x) {
  // A minimax fit of the normal tail over exp(-x^2 / 2), to a relative error of 1.5e-6.
  constexpr float kFit[] = {0.139772325f, 0.137005312f, 0.142021194f, 0.0130031604f,
                            0.204019615f, -0.17858927f, 0.0427669357f};
  const Floats t = div(splat(1), fma(size_of(x), splat(0.35f), splat(1)));
  const Floats bell = Exponential(mul(mul(x, splat(-0.5f)), x)).value();
  const Floats tail = mul(mul(t, polynomial(t, kFit)), bell);
  return mul(x, select(less(x, zero()), tail, sub(splat(1), tail)));
}

DISPATCH_INLINE Floats tanh(Floats x) {
  const Floats less_one = Exponential(mul(size_of(x), splat(-2))).minus_one();
  const Floats size = size_of(div(less_one, add(less_one, splat(2))));
  const Ints sign = bit_and(as_ints(x), splat_int(0x80000000));
  return select(is_nan(x), x, as_floats(bit_xor(as_ints(size), sign)));
}

}  // namespace

Activation activation_of(Value settings) {
  constexpr const char* kNames[] = {"relu", "gelu", "silu", "sigmoid", "tanh"};
  const Value given = settings.at("activation");
  if (given.is_none()) return Activation::kNone;
  for (const auto& name : kNames) {
    if (given.text() == name) return static_cast<Activation>(1 + (&name - kNames));
  }
  reject("an activation that it has");
}

void activate(Activation activation, uint8_t* values, int64_t stride, int64_t rows, int64_t count) {
  if (stride == count * int64_t{sizeof(float)}) count *= std::exchange(rows, 1);
  const auto apply = [&](auto function) DISPATCH_LAMBDA {
    for (int64_t row = 0; row < rows; ++row) {
      auto* floats = reinterpret_cast<float*>(values + row * stride);
      for_vectors(count, [&](int64_t at, int lanes) DISPATCH_LAMBDA {
        store_lanes(floats + at, function(load_lanes(floats, at, lanes)), lanes);
      });
    }
  };
  switch (activation) {
    case Activation::kNone:
      return;
    case Activation::kRelu:
      return apply([](Floats x) DISPATCH_LAMBDA { return relu(x); });
    case Activation::kGelu:
      return apply([](Floats x) DISPATCH_LAMBDA { return gelu(x); });
    case Activation::kSilu:
      return apply([](Floats x) DISPATCH_LAMBDA { return mul(x, logistic(x)); });
    case Activation::kSigmoid:
      return apply([](Floats x) DISPATCH_LAMBDA { return select(is_nan(x), x, logistic(x)); });
    case Activation::kTanh:
      return apply([](Floats x) DISPATCH_LAMBDA { return tanh(x); });
  }
}

}  // namespace dispatch::gemm
