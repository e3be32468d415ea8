// Vectors as arrays, with a loop for each operation. plugins/common/README.md has the contract.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/basics.h"

namespace dispatch::simd {

using Floats = std::array<float, kLanes>;
using Ints = std::array<int32_t, kLanes>;
using Mask = std::array<bool, kLanes>;

// The vector of value(0), value(1) and so on, with 0 from `lanes` on.
template <class Vector = Floats, class Value>
Vector each(Value value, int lanes = kLanes) {
  Vector vector{};
  for (int lane = 0; lane < lanes; ++lane) vector[lane] = value(lane);
  return vector;
}

inline void pause() {}

inline Floats zero() { return {}; }
inline Floats splat(float value) {
  return each([&](int) { return value; });
}
inline Floats broadcast(const void* source) { return splat(read<float>(source)); }
inline float first(const Floats& a) { return a[0]; }
inline Floats load(const void* source) { return read<Floats>(source); }
inline void store(void* target, const Floats& a) { write(target, a); }
inline void store_n(void* target, const Floats& a, int lanes) {
  std::memcpy(target, &a, 4 * lanes);
}

inline Floats add(const Floats& a, const Floats& b) {
  return each([&](int i) { return a[i] + b[i]; });
}
inline Floats sub(const Floats& a, const Floats& b) {
  return each([&](int i) { return a[i] - b[i]; });
}
inline Floats mul(const Floats& a, const Floats& b) {
  return each([&](int i) { return a[i] * b[i]; });
}
inline Floats div(const Floats& a, const Floats& b) {
  return each([&](int i) { return a[i] / b[i]; });
}
inline Floats fma(const Floats& a, const Floats& b, const Floats& addend) {
  return each([&](int i) { return std::fma(a[i], b[i], addend[i]); });
}
inline Floats min(const Floats& a, const Floats& b) {
  return each([&](int i) { return std::min(a[i], b[i]); });
}
inline Floats max(const Floats& a, const Floats& b) {
  return each([&](int i) { return std::max(a[i], b[i]); });
}
inline Floats max_or_nan(const Floats& running, const Floats& next) {
  return each([&](int i) { return std::isnan(next[i]) ? next[i] : std::max(running[i], next[i]); });
}

struct SharedAddend {
  void set(const Floats& addend) { value = addend; }
  Floats get() const { return value; }

  Floats value;
};

inline Mask equal(const Floats& a, const Floats& b) {
  return each<Mask>([&](int i) { return a[i] == b[i]; });
}
inline Mask is_either_nan(const Floats& a, const Floats& b) {
  return each<Mask>([&](int i) { return std::isunordered(a[i], b[i]); });
}
inline Mask is_nan(const Floats& a) { return is_either_nan(a, a); }
inline Mask first_lanes(int count) {
  return each<Mask>([](int) { return true; }, count);
}
inline Mask either(const Mask& a, const Mask& b) {
  return each<Mask>([&](int i) { return a[i] || b[i]; });
}
inline bool any(const Mask& mask) { return mask != Mask{}; }
inline Floats select(const Mask& mask, const Floats& yes, const Floats& no) {
  return each([&](int i) { return mask[i] ? yes[i] : no[i]; });
}

inline Ints round_to_int(const Floats& a) {
  return each<Ints>([&](int i) {
    return std::abs(a[i]) < 0x1p31f ? static_cast<int32_t>(std::nearbyint(a[i])) : INT32_MIN;
  });
}

// A float16 is `steps` times 2^(exponent - 10), where the exponent is at least -14.
inline uint16_t half_bits(float value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::abs(value);
  if (!(size < 65520)) return sign | (std::isnan(value) ? 0x7E00 : 0x7C00);
  const int exponent = std::ilogb(std::max(size, 0x1p-14f));
  const int steps = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return sign | ((exponent + 14) * 1024 + steps);
}
inline float from_half(uint16_t bits) {
  const int field = bits >> 10 & 31, fraction = bits & 1023;
  const float size = field == 31  ? (fraction ? NAN : INFINITY)
                     : field == 0 ? std::ldexp(1.0f * fraction, -24)
                                  : std::ldexp(1024.0f + fraction, field - 25);
  return bits >> 15 ? -size : size;
}
inline Floats round_to_half(const Floats& a) {
  return each([&](int i) { return from_half(half_bits(a[i])); });
}

inline void transpose(Floats (&rows)[kLanes]) {
  for (int row = 0; row < kLanes; ++row) {
    for (int column = 0; column < row; ++column) std::swap(rows[row][column], rows[column][row]);
  }
}

template <Floats Combine(const Floats&, const Floats&)>
Floats reduce_each(const Floats (&vectors)[kLanes]) {
  const auto column = [&](int lane) { return each([&](int i) { return vectors[i][lane]; }); };
  Floats result = column(0);
  for (int lane = 1; lane < kLanes; ++lane) result = Combine(result, column(lane));
  return result;
}
inline Floats min_of_each(const Floats (&vectors)[kLanes]) { return reduce_each<min>(vectors); }
inline Floats max_of_each(const Floats (&vectors)[kLanes]) { return reduce_each<max>(vectors); }
inline Floats sum_of_each(const Floats (&vectors)[kLanes]) { return reduce_each<add>(vectors); }

}  // namespace dispatch::simd
