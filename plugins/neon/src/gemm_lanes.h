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

}  // namespace dispatch::simd
