// What the float products need beyond simd.h.
#pragma once

#include "simd.h"

namespace dispatch::simd {

DISPATCH_INLINE Floats load_factor(const uint8_t* source) { return splat(read<float>(source)); }

// In assembly, since GCC otherwise picks forms that move the sums from register to register.
DISPATCH_INLINE Floats add_scaled(Floats sum, Floats columns, Floats factor) {
  __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(factor), "x"(columns));
  return sum;
}

// vmaxps keeps a NaN in its second operand.
DISPATCH_INLINE Floats relu(Floats a) { return _mm256_max_ps(zero(), a); }

}  // namespace dispatch::simd
