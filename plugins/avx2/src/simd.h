// Vectors of eight lanes. plugins/common/README.md has the contract.
#pragma once

#include <immintrin.h>

#include "runtime/basics.h"

namespace dispatch::simd {

using Floats = __m256;
using Ints = __m256i;
using Mask = __m256;

DISPATCH_INLINE void pause() { _mm_pause(); }

DISPATCH_INLINE Floats zero() { return _mm256_setzero_ps(); }
DISPATCH_INLINE Floats splat(float value) { return _mm256_set1_ps(value); }
DISPATCH_INLINE Floats load(const void* source) {
  return _mm256_loadu_ps(static_cast<const float*>(source));
}
// Free in the load. GCC would multiply two such as scalars, and then pay for a shuffle.
DISPATCH_INLINE Floats broadcast(const void* source) {
  Floats lanes = splat(read<float>(source));
  __asm__("" : "+x"(lanes));
  return lanes;
}
DISPATCH_INLINE void store(void* target, Floats a) {
  _mm256_storeu_ps(static_cast<float*>(target), a);
}
DISPATCH_INLINE void store_n(void* target, Floats a, int lanes) {
  write_first(target, a, 4 * lanes);
}
DISPATCH_INLINE float first(Floats a) { return _mm256_cvtss_f32(a); }

DISPATCH_INLINE Floats add(Floats a, Floats b) { return _mm256_add_ps(a, b); }
DISPATCH_INLINE Floats sub(Floats a, Floats b) { return _mm256_sub_ps(a, b); }
DISPATCH_INLINE Floats mul(Floats a, Floats b) { return _mm256_mul_ps(a, b); }
DISPATCH_INLINE Floats div(Floats a, Floats b) { return _mm256_div_ps(a, b); }
DISPATCH_INLINE Floats fma(Floats a, Floats b, Floats addend) {
  return _mm256_fmadd_ps(a, b, addend);
}

// An addend that many multiply-adds share.
struct SharedAddend {
  DISPATCH_INLINE void set(Floats addend) { value = addend; }
  DISPATCH_INLINE Floats get() const { return value; }

  Floats value;
};
// What these two give for NaN differs between ISAs.
DISPATCH_INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
DISPATCH_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }

DISPATCH_INLINE Mask equal(Floats a, Floats b) { return _mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
DISPATCH_INLINE Mask is_either_nan(Floats a, Floats b) { return _mm256_cmp_ps(a, b, _CMP_UNORD_Q); }
DISPATCH_INLINE Mask is_nan(Floats a) { return is_either_nan(a, a); }
DISPATCH_INLINE Mask either(Mask a, Mask b) { return _mm256_or_ps(a, b); }
DISPATCH_INLINE bool any(Mask mask) { return _mm256_movemask_ps(mask) != 0; }
DISPATCH_INLINE Floats select(Mask mask, Floats yes, Floats no) {
  return _mm256_blendv_ps(no, yes, mask);
}
DISPATCH_INLINE Mask first_lanes(int count) {
  const Ints lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_castsi256_ps(_mm256_cmpgt_epi32(_mm256_set1_epi32(count), lanes));
}

// NaN if either is. vmaxps keeps a NaN only in its second operand.
DISPATCH_INLINE Floats max_or_nan(Floats running, Floats next) {
  return _mm256_or_ps(_mm256_max_ps(next, running), is_nan(next));
}

// Ties go to even. Past 2^31 the result is one of int32's limits, and for NaN a limit or 0.
DISPATCH_INLINE Ints round_to_int(Floats a) { return _mm256_cvtps_epi32(a); }

DISPATCH_INLINE Floats round_to_half(Floats a) {
  return _mm256_cvtph_ps(_mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}
DISPATCH_INLINE uint16_t half_bits(float value) {
  return static_cast<uint16_t>(
      _mm_cvtsi128_si32(_mm_cvtps_ph(_mm_set_ss(value), _MM_FROUND_TO_NEAREST_INT)));
}

// Transposes the square of the four vectors' low halves, and that of their high halves.
DISPATCH_INLINE void transpose_halves(Floats& a, Floats& b, Floats& c, Floats& d) {
  const Floats ab_front = _mm256_unpacklo_ps(a, b), ab_back = _mm256_unpackhi_ps(a, b);
  const Floats cd_front = _mm256_unpacklo_ps(c, d), cd_back = _mm256_unpackhi_ps(c, d);
  a = _mm256_shuffle_ps(ab_front, cd_front, 0x44);
  b = _mm256_shuffle_ps(ab_front, cd_front, 0xEE);
  c = _mm256_shuffle_ps(ab_back, cd_back, 0x44);
  d = _mm256_shuffle_ps(ab_back, cd_back, 0xEE);
}
DISPATCH_INLINE Floats low_halves(Floats a, Floats b) { return _mm256_permute2f128_ps(a, b, 0x20); }
DISPATCH_INLINE Floats high_halves(Floats a, Floats b) {
  return _mm256_permute2f128_ps(a, b, 0x31);
}

DISPATCH_INLINE void transpose(Floats (&rows)[kLanes]) {
  transpose_halves(rows[0], rows[1], rows[2], rows[3]);
  transpose_halves(rows[4], rows[5], rows[6], rows[7]);
  unroll<4>([&](int row) DISPATCH_LAMBDA {
    const Floats upper = rows[row], lower = rows[row + 4];
    rows[row] = low_halves(upper, lower);
    rows[row + 4] = high_halves(upper, lower);
  });
}

// Lane i of the result combines all lanes of vectors[i].
template <class Combine>
DISPATCH_INLINE Floats reduce_each(const Floats (&vectors)[kLanes], Combine combine) {
  const auto pairs = [&](Floats a, Floats b) DISPATCH_LAMBDA {
    return combine(_mm256_shuffle_ps(a, b, 0x88), _mm256_shuffle_ps(a, b, 0xDD));
  };
  const Floats low = pairs(pairs(vectors[0], vectors[1]), pairs(vectors[2], vectors[3]));
  const Floats high = pairs(pairs(vectors[4], vectors[5]), pairs(vectors[6], vectors[7]));
  return combine(low_halves(low, high), high_halves(low, high));
}
DISPATCH_INLINE Floats min_of_each(const Floats (&vectors)[kLanes]) {
  return reduce_each(vectors, [](Floats a, Floats b) DISPATCH_LAMBDA { return min(a, b); });
}
DISPATCH_INLINE Floats sum_of_each(const Floats (&vectors)[kLanes]) {
  return reduce_each(vectors, [](Floats a, Floats b) DISPATCH_LAMBDA { return add(a, b); });
}
DISPATCH_INLINE Floats max_of_each(const Floats (&vectors)[kLanes]) {
  return reduce_each(vectors, [](Floats a, Floats b) DISPATCH_LAMBDA { return max(a, b); });
}

}  // namespace dispatch::simd
