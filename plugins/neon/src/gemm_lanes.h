// What the float products need beyond simd.h.
#pragma once

#include "simd.h"

namespace dispatch::simd {

// A scalar: fmla takes its factor from a lane, and a broadcast would occupy a vector pipe.
DISPATCH_INLINE float load_factor(const uint8_t* source) { return read<float>(source); }

DISPATCH_INLINE Floats add_scaled(Floats sum, Floats columns, float factor) {
  __asm__("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum.low) : "w"(columns.low), "w"(factor));
  __asm__("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum.high) : "w"(columns.high), "w"(factor));
  return sum;
}

// fmax keeps a NaN.
DISPATCH_INLINE Floats relu(Floats a) { return max(a, zero()); }

DISPATCH_INLINE void transpose(float32x4_t& a, float32x4_t& b, float32x4_t& c, float32x4_t& d) {
  const float32x4x2_t first = vzipq_f32(a, c), second = vzipq_f32(b, d);
  a = vzip1q_f32(first.val[0], second.val[0]);
  b = vzip2q_f32(first.val[0], second.val[0]);
  c = vzip1q_f32(first.val[1], second.val[1]);
  d = vzip2q_f32(first.val[1], second.val[1]);
}

DISPATCH_INLINE void transpose(Floats (&rows)[8]) {
  unroll<2>([&](int half) DISPATCH_LAMBDA {
    Floats* four = rows + 4 * half;
    transpose(four[0].low, four[1].low, four[2].low, four[3].low);
    transpose(four[0].high, four[1].high, four[2].high, four[3].high);
  });
  unroll<4>([&](int row) DISPATCH_LAMBDA { std::swap(rows[row].high, rows[row + 4].low); });
}

}  // namespace dispatch::simd
