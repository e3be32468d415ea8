// Vectors of eight lanes, each a pair of registers. plugins/common/README.md has the contract.
#pragma once

#include <arm_neon.h>

#include "runtime/basics.h"

namespace dispatch::simd {

struct Floats {
  float32x4_t low, high;
};
struct Ints {
  int32x4_t low, high;
};
struct Mask {
  uint32x4_t low, high;
};

// `yield` does nothing on most cores, so a spin would be over far sooner than on x86.
DISPATCH_INLINE void pause() { __asm__ volatile("isb" ::: "memory"); }

DISPATCH_INLINE Floats splat(float value) { return {vdupq_n_f32(value), vdupq_n_f32(value)}; }
DISPATCH_INLINE Floats zero() { return splat(0); }
DISPATCH_INLINE Floats load(const void* source) {
  const auto* bytes = static_cast<const uint8_t*>(source);
  return {read<float32x4_t>(bytes), read<float32x4_t>(bytes + 16)};
}
DISPATCH_INLINE Floats broadcast(const void* source) { return splat(read<float>(source)); }
DISPATCH_INLINE void store(void* target, Floats a) {
  write(target, a.low);
  write(static_cast<uint8_t*>(target) + 16, a.high);
}
DISPATCH_INLINE void store_n(void* target, Floats a, int lanes) {
  write_first(target, a, 4 * lanes);
}
DISPATCH_INLINE float first(Floats a) { return vgetq_lane_f32(a.low, 0); }

DISPATCH_INLINE Floats add(Floats a, Floats b) {
  return {vaddq_f32(a.low, b.low), vaddq_f32(a.high, b.high)};
}
DISPATCH_INLINE Floats sub(Floats a, Floats b) {
  return {vsubq_f32(a.low, b.low), vsubq_f32(a.high, b.high)};
}
DISPATCH_INLINE Floats mul(Floats a, Floats b) {
  return {vmulq_f32(a.low, b.low), vmulq_f32(a.high, b.high)};
}
DISPATCH_INLINE Floats div(Floats a, Floats b) {
  return {vdivq_f32(a.low, b.low), vdivq_f32(a.high, b.high)};
}
DISPATCH_INLINE Floats fma(Floats a, Floats b, Floats addend) {
  return {vfmaq_f32(addend.low, a.low, b.low), vfmaq_f32(addend.high, a.high, b.high)};
}

// An addend that many multiply-adds share. fmla overwrites it, so each needs a copy, and a load
// makes one without taking a vector pipe.
struct SharedAddend {
  DISPATCH_INLINE void set(Floats addend) { *opaque(&value) = addend; }
  DISPATCH_INLINE Floats get() {
    Floats copy;
    const Floats* place = opaque(&value);
    __asm__ volatile("ldp %q0, %q1, [%2]"
                     : "=w"(copy.low), "=w"(copy.high)
                     : "r"(place), "m"(*place));
    return copy;
  }

  Floats value;
};
// What these two give for NaN differs between ISAs.
DISPATCH_INLINE Floats min(Floats a, Floats b) {
  return {vminq_f32(a.low, b.low), vminq_f32(a.high, b.high)};
}
DISPATCH_INLINE Floats max(Floats a, Floats b) {
  return {vmaxq_f32(a.low, b.low), vmaxq_f32(a.high, b.high)};
}

DISPATCH_INLINE Mask equal(Floats a, Floats b) {
  return {vceqq_f32(a.low, b.low), vceqq_f32(a.high, b.high)};
}
DISPATCH_INLINE Mask is_nan(Floats a) {
  const Mask ordered = equal(a, a);
  return {vmvnq_u32(ordered.low), vmvnq_u32(ordered.high)};
}
DISPATCH_INLINE Mask is_either_nan(Floats a, Floats b) { return is_nan(max(a, b)); }
DISPATCH_INLINE Mask either(Mask a, Mask b) {
  return {vorrq_u32(a.low, b.low), vorrq_u32(a.high, b.high)};
}
DISPATCH_INLINE bool any(Mask mask) { return vmaxvq_u32(vorrq_u32(mask.low, mask.high)) != 0; }
DISPATCH_INLINE Floats select(Mask mask, Floats yes, Floats no) {
  return {vbslq_f32(mask.low, yes.low, no.low), vbslq_f32(mask.high, yes.high, no.high)};
}
DISPATCH_INLINE Mask first_lanes(int count) {
  const int32x4_t limit = vdupq_n_s32(count);
  return {vcgtq_s32(limit, int32x4_t{0, 1, 2, 3}), vcgtq_s32(limit, int32x4_t{4, 5, 6, 7})};
}

// NaN if either is, which is what fmax does by itself.
DISPATCH_INLINE Floats max_or_nan(Floats running, Floats next) { return max(running, next); }

// Ties go to even. The values must be below 2^31.
DISPATCH_INLINE Ints round_to_int(Floats a) {
  return {vcvtnq_s32_f32(a.low), vcvtnq_s32_f32(a.high)};
}

DISPATCH_INLINE Floats round_to_half(Floats a) {
  return {vcvt_f32_f16(vcvt_f16_f32(a.low)), vcvt_f32_f16(vcvt_f16_f32(a.high))};
}
DISPATCH_INLINE uint16_t half_bits(float value) {
  return vget_lane_u16(vreinterpret_u16_f16(vcvt_f16_f32(vdupq_n_f32(value))), 0);
}

// Transposes the square of the four vectors' low halves, and that of their high halves.
DISPATCH_INLINE void transpose_halves(Floats& a, Floats& b, Floats& c, Floats& d) {
  for (const auto half : {&Floats::low, &Floats::high}) {
    const float32x4x2_t ac = vzipq_f32(a.*half, c.*half), bd = vzipq_f32(b.*half, d.*half);
    a.*half = vzip1q_f32(ac.val[0], bd.val[0]);
    b.*half = vzip2q_f32(ac.val[0], bd.val[0]);
    c.*half = vzip1q_f32(ac.val[1], bd.val[1]);
    d.*half = vzip2q_f32(ac.val[1], bd.val[1]);
  }
}
DISPATCH_INLINE Floats low_halves(Floats a, Floats b) { return {a.low, b.low}; }
DISPATCH_INLINE Floats high_halves(Floats a, Floats b) { return {a.high, b.high}; }

DISPATCH_INLINE void transpose(Floats (&rows)[kLanes]) {
  transpose_halves(rows[0], rows[1], rows[2], rows[3]);
  transpose_halves(rows[4], rows[5], rows[6], rows[7]);
  unroll<4>([&](int row) DISPATCH_LAMBDA {
    const Floats upper = rows[row], lower = rows[row + 4];
    rows[row] = low_halves(upper, lower);
    rows[row + 4] = high_halves(upper, lower);
  });
}

// Lane i of the result combines all lanes of vectors[i]. `pairwise` combines neighbouring lanes.
template <class Pairwise>
DISPATCH_INLINE Floats reduce_each(const Floats (&vectors)[kLanes], Pairwise pairwise) {
  const auto two = [&](int index) DISPATCH_LAMBDA {
    return pairwise(pairwise(vectors[index].low, vectors[index].high),
                    pairwise(vectors[index + 1].low, vectors[index + 1].high));
  };
  return {pairwise(two(0), two(2)), pairwise(two(4), two(6))};
}
DISPATCH_INLINE Floats min_of_each(const Floats (&vectors)[kLanes]) {
  return reduce_each(vectors,
                     [](float32x4_t a, float32x4_t b) DISPATCH_LAMBDA { return vpminq_f32(a, b); });
}
DISPATCH_INLINE Floats sum_of_each(const Floats (&vectors)[kLanes]) {
  return reduce_each(vectors,
                     [](float32x4_t a, float32x4_t b) DISPATCH_LAMBDA { return vpaddq_f32(a, b); });
}
DISPATCH_INLINE Floats max_of_each(const Floats (&vectors)[kLanes]) {
  return reduce_each(vectors,
                     [](float32x4_t a, float32x4_t b) DISPATCH_LAMBDA { return vpmaxq_f32(a, b); });
}

}  // namespace dispatch::simd
