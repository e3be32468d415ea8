// Integers to packed codes. They saturate at 0 and 255; the caller clamps to fewer bits.
#pragma once

#include "bits.h"

namespace dispatch::simd {

template <int Bits>
DISPATCH_INLINE void store_codes(uint8_t* target, Ints a, Ints b, Ints c, Ints d) {
  const Ints bytes = to_bytes<false>(a, b, c, d);
  if constexpr (Bits == 8) {
    _mm512_storeu_si512(target, bytes);
  } else {
    const Ints pairs = _mm512_maddubs_epi16(bytes, _mm512_set1_epi16(0x100 << Bits | 1));
    if constexpr (Bits == 4) return write(target, _mm512_cvtepi16_epi8(pairs));
    write(target, _mm512_cvtusepi32_epi8(_mm512_madd_epi16(pairs, splat_int(0x00100001))));
  }
}

template <int Bits>
DISPATCH_INLINE void store_codes(uint8_t* target, Ints codes, int lanes) {
  __m128i bytes = _mm512_cvtusepi32_epi8(
      _mm512_maskz_max_epi32(first_lanes(lanes), codes, _mm512_setzero_si512()));
  for (int bits = Bits; bits < 8; bits *= 2) {
    bytes = _mm_packus_epi16(_mm_maddubs_epi16(bytes, _mm_set1_epi16(0x100 << bits | 1)),
                             _mm_setzero_si128());
  }
  store_first<__m128i, kLanes * Bits / 8>(target, bytes, (lanes * Bits + 7) / 8);
}

}  // namespace dispatch::simd
