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

DISPATCH_INLINE void transpose(Floats (&rows)[8]) {
  Floats pairs[8], quads[8];
  unroll<4>([&](int half) DISPATCH_LAMBDA {
    pairs[2 * half] = _mm256_unpacklo_ps(rows[2 * half], rows[2 * half + 1]);
    pairs[2 * half + 1] = _mm256_unpackhi_ps(rows[2 * half], rows[2 * half + 1]);
  });
  unroll<4>([&](int half) DISPATCH_LAMBDA {
    const int first = half / 2 * 4 + half % 2;
    quads[2 * half] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
    quads[2 * half + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xEE);
  });
  unroll<4>([&](int row) DISPATCH_LAMBDA {
    rows[row] = _mm256_permute2f128_ps(quads[row], quads[row + 4], 0x20);
    rows[row + 4] = _mm256_permute2f128_ps(quads[row], quads[row + 4], 0x31);
  });
}

}  // namespace dispatch::simd
