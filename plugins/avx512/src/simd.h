// Vectors of 16 lanes. plugins/common/README.md has the contract.
#pragma once

#include "tails.h"

namespace dispatch::simd {

using Floats = __m512;
using Ints = __m512i;
using Mask = __mmask16;

DISPATCH_INLINE void pause() { _mm_pause(); }

DISPATCH_INLINE Mask first_lanes(int count) { return static_cast<Mask>((1u << count) - 1); }

DISPATCH_INLINE Floats zero() { return _mm512_setzero_ps(); }
DISPATCH_INLINE Floats splat(float value) { return _mm512_set1_ps(value); }
DISPATCH_INLINE Floats load(const void* source) { return _mm512_loadu_ps(source); }
// Free in the load. GCC would multiply two such as scalars, and then pay for a shuffle.
DISPATCH_INLINE Floats broadcast(const void* source) { return pinned(splat(read<float>(source))); }
DISPATCH_INLINE void store(void* target, Floats a) { _mm512_storeu_ps(target, a); }
DISPATCH_INLINE void store_n(void* target, Floats a, int lanes) {
  store_first(target, _mm512_castps_si512(a), lanes);
}
DISPATCH_INLINE float first(Floats a) { return _mm_cvtss_f32(_mm512_castps512_ps128(a)); }

DISPATCH_INLINE Floats add(Floats a, Floats b) { return _mm512_add_ps(a, b); }
DISPATCH_INLINE Floats sub(Floats a, Floats b) { return _mm512_sub_ps(a, b); }
DISPATCH_INLINE Floats mul(Floats a, Floats b) { return _mm512_mul_ps(a, b); }
DISPATCH_INLINE Floats div(Floats a, Floats b) { return _mm512_div_ps(a, b); }
DISPATCH_INLINE Floats fma(Floats a, Floats b, Floats addend) {
  return _mm512_fmadd_ps(a, b, addend);
}
DISPATCH_INLINE Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
DISPATCH_INLINE Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }

struct SharedAddend {
  DISPATCH_INLINE void set(Floats addend) { value = addend; }
  DISPATCH_INLINE Floats get() const { return value; }

  Floats value;
};

DISPATCH_INLINE Mask equal(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
DISPATCH_INLINE Mask is_either_nan(Floats a, Floats b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q);
}
DISPATCH_INLINE Mask is_nan(Floats a) { return is_either_nan(a, a); }
DISPATCH_INLINE Mask either(Mask a, Mask b) { return a | b; }
DISPATCH_INLINE bool any(Mask mask) { return mask != 0; }
DISPATCH_INLINE Floats select(Mask mask, Floats yes, Floats no) {
  return _mm512_mask_blend_ps(mask, no, yes);
}

// vmaxps keeps a NaN only in its second operand, so the mask keeps one in the first.
DISPATCH_INLINE Floats max_or_nan(Floats running, Floats next) {
  return _mm512_mask_max_ps(next, equal(next, next), next, running);
}

DISPATCH_INLINE Ints round_to_int(Floats a) { return _mm512_cvtps_epi32(a); }

DISPATCH_INLINE __m256i to_halves(Floats a) {
  return _mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT);
}
DISPATCH_INLINE Floats round_to_half(Floats a) { return _mm512_cvtph_ps(to_halves(a)); }
DISPATCH_INLINE uint16_t half_bits(float value) {
  return _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
}

// A vector is four quarters of four lanes. These take the even or the odd lanes of each quarter of
// `a` and then of `b`, or the same with whole quarters.
struct ByLanes {
  static DISPATCH_INLINE Floats even(Floats a, Floats b) { return _mm512_shuffle_ps(a, b, 0x88); }
  static DISPATCH_INLINE Floats odd(Floats a, Floats b) { return _mm512_shuffle_ps(a, b, 0xDD); }
};
struct ByQuarters {
  static DISPATCH_INLINE Floats even(Floats a, Floats b) {
    return _mm512_shuffle_f32x4(a, b, 0x88);
  }
  static DISPATCH_INLINE Floats odd(Floats a, Floats b) { return _mm512_shuffle_f32x4(a, b, 0xDD); }
};

// Transposes the square of lanes in each quarter, or the square of quarters.
template <class By>
DISPATCH_INLINE void transpose_fours(Floats& a, Floats& b, Floats& c, Floats& d) {
  const Floats ab_even = By::even(a, b), ab_odd = By::odd(a, b);
  const Floats cd_even = By::even(c, d), cd_odd = By::odd(c, d);
  a = By::even(ab_even, cd_even);
  b = By::even(ab_odd, cd_odd);
  c = By::odd(ab_even, cd_even);
  d = By::odd(ab_odd, cd_odd);
}

DISPATCH_INLINE void transpose(Floats (&rows)[kLanes]) {
  unroll<4>([&](int at) DISPATCH_LAMBDA {
    transpose_fours<ByLanes>(rows[4 * at], rows[4 * at + 1], rows[4 * at + 2], rows[4 * at + 3]);
  });
  unroll<4>([&](int at) DISPATCH_LAMBDA {
    transpose_fours<ByQuarters>(rows[at], rows[at + 4], rows[at + 8], rows[at + 12]);
  });
}

// Lane or quarter i of the result combines the four of vectors[i].
template <class By, class Combine>
DISPATCH_INLINE Floats reduce_fours(const Floats* vectors, Combine combine) {
  const auto pairs = [&](Floats a, Floats b)
                         DISPATCH_LAMBDA { return combine(By::even(a, b), By::odd(a, b)); };
  return pairs(pairs(vectors[0], vectors[1]), pairs(vectors[2], vectors[3]));
}

template <class Combine>
DISPATCH_INLINE Floats reduce_each(const Floats (&vectors)[kLanes], Combine combine) {
  Floats fours[4];
  unroll<4>([&](int at)
                DISPATCH_LAMBDA { fours[at] = reduce_fours<ByLanes>(vectors + 4 * at, combine); });
  return reduce_fours<ByQuarters>(fours, combine);
}
DISPATCH_INLINE Floats min_of_each(const Floats (&vectors)[kLanes]) {
  return reduce_each(vectors, [](Floats a, Floats b) DISPATCH_LAMBDA { return min(a, b); });
}
DISPATCH_INLINE Floats max_of_each(const Floats (&vectors)[kLanes]) {
  return reduce_each(vectors, [](Floats a, Floats b) DISPATCH_LAMBDA { return max(a, b); });
}
DISPATCH_INLINE Floats sum_of_each(const Floats (&vectors)[kLanes]) {
  return reduce_each(vectors, [](Floats a, Floats b) DISPATCH_LAMBDA { return add(a, b); });
}

}  // namespace dispatch::simd
