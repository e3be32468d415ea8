// Vector operations on the bits of floats and on integers.
#pragma once

#include "simd.h"

namespace dispatch::simd {

DISPATCH_INLINE Floats sqrt(Floats a) { return _mm512_sqrt_ps(a); }
DISPATCH_INLINE Mask less(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
DISPATCH_INLINE Floats nan_to_zero(Floats a) { return _mm512_maskz_mov_ps(equal(a, a), a); }

DISPATCH_INLINE Ints as_ints(Floats a) { return _mm512_castps_si512(a); }
DISPATCH_INLINE Floats as_floats(Ints a) { return _mm512_castsi512_ps(a); }
DISPATCH_INLINE Floats to_floats(Ints a) { return _mm512_cvtepi32_ps(a); }

DISPATCH_INLINE Ints splat_int(uint32_t value) {
  return _mm512_set1_epi32(static_cast<int>(value));
}

// The constant whose lanes are value(0), value(1) and so on.
template <class Value>
DISPATCH_INLINE Ints by_lane(Value value) {
  return _mm512_setr_epi32(value(0), value(1), value(2), value(3), value(4), value(5), value(6),
                           value(7), value(8), value(9), value(10), value(11), value(12), value(13),
                           value(14), value(15));
}
DISPATCH_INLINE Ints lane_numbers() {
  return by_lane([](int lane) DISPATCH_LAMBDA { return lane; });
}

DISPATCH_INLINE Ints add(Ints a, Ints b) { return _mm512_add_epi32(a, b); }
DISPATCH_INLINE Ints mul(Ints a, Ints b) { return _mm512_mullo_epi32(a, b); }
DISPATCH_INLINE Ints min(Ints a, Ints b) { return _mm512_min_epi32(a, b); }
DISPATCH_INLINE Ints bit_and(Ints a, Ints b) { return _mm512_and_si512(a, b); }
DISPATCH_INLINE Ints bit_xor(Ints a, Ints b) { return _mm512_xor_si512(a, b); }
template <int Bits>
DISPATCH_INLINE Ints shift_right(Ints a) {
  return _mm512_srli_epi32(a, Bits);
}
template <int Bits>
DISPATCH_INLINE Ints shift_right_signed(Ints a) {
  return _mm512_srai_epi32(a, Bits);
}
DISPATCH_INLINE bool any_zero(Ints a) {
  return any(_mm512_cmpeq_epi32_mask(a, _mm512_setzero_si512()));
}

DISPATCH_INLINE void store_halves(void* target, Floats a, int lanes = kLanes) {
  store_first(target, to_halves(a), lanes);
}
DISPATCH_INLINE void store_high_halves(void* target, Ints a, int lanes = kLanes) {
  store_first(target, _mm512_cvtepi32_epi16(shift_right<16>(a)), lanes);
}

template <bool Signed>
DISPATCH_INLINE Ints load_bytes(const uint8_t* source, int lanes) {
  const __m128i bytes = load_first<__m128i>(source, lanes);
  return Signed ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes);
}

// Four vectors as saturated bytes. Packing works within quarters, which the permute undoes.
template <bool Signed>
DISPATCH_INLINE Ints to_bytes(Ints a, Ints b, Ints c, Ints d) {
  const Ints front = _mm512_packs_epi32(a, b), back = _mm512_packs_epi32(c, d);
  return _mm512_permutexvar_epi32(
      by_lane([](int lane) DISPATCH_LAMBDA { return lane % 4 * 4 + lane / 4; }),
      Signed ? _mm512_packs_epi16(front, back) : _mm512_packus_epi16(front, back));
}
DISPATCH_INLINE void store_signed_bytes(uint8_t* target, Ints a, Ints b, Ints c, Ints d) {
  _mm512_storeu_si512(target, to_bytes<true>(a, b, c, d));
}

}  // namespace dispatch::simd
