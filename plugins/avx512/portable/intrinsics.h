// The AVX-512 intrinsics that the plugin uses, for tests on a CPU with only AVX2. Most come from
// SIMDe. Those that version 0.7 lacks are below: as the AVX2 instruction on each half where there
// is one, so that rounding, NaN and overflow are the hardware's, and otherwise lane by lane.
#pragma once

#include <immintrin.h>

// As calls, they compile several times faster.
#define SIMDE_NO_INLINE
#define SIMDE_X86_AVX512F_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512BW_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512DQ_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512VNNI_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/basics.h"

// So does the code over them.
#undef DISPATCH_INLINE
#define DISPATCH_INLINE inline

namespace dispatch::portable {

// operation(half of `a`) for both halves, joined.
template <class Result, class Half, class Vector, class Operation>
__attribute__((noinline)) Result by_halves(Vector a, Operation operation) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(&a);
  const decltype(operation(Half{})) halves[] = {operation(read<Half>(bytes)),
                                                operation(read<Half>(bytes + sizeof a / 2))};
  static_assert(sizeof halves == sizeof(Result) && 2 * sizeof(Half) == sizeof a);
  return read<Result>(halves);
}

// Converts each of 16 lanes. Narrowing keeps the low bits of the lesser of the lane and `most`.
template <class Result, class To, class From, class Vector>
__attribute__((noinline)) Result convert(Vector a, From most = std::numeric_limits<From>::max()) {
  const auto from = read<std::array<From, 16>>(&a);
  To to[16];
  static_assert(sizeof to == sizeof(Result) && sizeof from == sizeof a);
  for (int lane = 0; lane < 16; ++lane) to[lane] = static_cast<To>(std::min(from[lane], most));
  return read<Result>(to);
}

// The instructions fetch the cache lines of their unused lanes too, which is slow but never faults.
// Here it does fault, so that a test beside an unreadable page finds such an access.
template <class Vector>
void touch_last_lane(const void* start) {
  [[maybe_unused]] const uint8_t last =
      static_cast<const volatile uint8_t*>(start)[sizeof(Vector) - 1];
}
template <int Size>
__attribute__((noinline)) void copy_masked(void* target, uint32_t mask, const void* source) {
  for (; mask; mask &= mask - 1) {
    const int offset = __builtin_ctz(mask) * Size;
    std::memcpy(static_cast<uint8_t*>(target) + offset,
                static_cast<const uint8_t*>(source) + offset, Size);
  }
}
template <class Vector, int Size>
Vector load_masked(uint32_t mask, const void* source) {
  touch_last_lane<Vector>(source);
  Vector loaded{};
  copy_masked<Size>(&loaded, mask, source);
  return loaded;
}
template <int Size, class Vector>
void store_masked(void* target, uint32_t mask, Vector a) {
  touch_last_lane<Vector>(target);
  copy_masked<Size>(target, mask, &a);
}

// SIMDe's multiplies signed integers, whose overflow is undefined.
inline __m512i multiply_wrapping(__m512i a, __m512i b) {
  using Unsigned = uint32_t __attribute__((vector_size(64)));
  return reinterpret_cast<__m512i>(reinterpret_cast<Unsigned>(a) * reinterpret_cast<Unsigned>(b));
}

// vdpbf16ps: the high halves' product and then the low halves', with every subnormal taken for
// zero.
inline __m512 add_bfloat16_products(__m512 sums, __m512 a, __m512 b) {
  const auto flushed = [](float x) { return std::fpclassify(x) == FP_SUBNORMAL ? 0 * x : x; };
  auto lanes = read<std::array<float, 16>>(&sums);
  const auto left = read<std::array<uint16_t, 32>>(&a), right = read<std::array<uint16_t, 32>>(&b);
  for (int at = 31; at >= 0; --at) {
    const uint32_t bits[] = {uint32_t{left[at]} << 16, uint32_t{right[at]} << 16};
    float& sum = lanes[at / 2];
    sum =
        flushed(std::fma(flushed(read<float>(bits)), flushed(read<float>(bits + 1)), flushed(sum)));
  }
  return read<__m512>(&lanes);
}

}  // namespace dispatch::portable

#define PORTABLE_HALVES(Result, Half, a, operation) \
  dispatch::portable::by_halves<Result, Half>(a, [](Half half) { return operation; })

// Compilers and later versions of SIMDe define some of these as macros.
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_epi32
#undef _mm512_cvtps_ph
#undef _mm512_madd_epi16
#undef _mm512_mullo_epi32
#undef _mm512_shuffle_f32x4
#undef _mm512_srai_epi32
#undef _mm512_zextsi128_si512
#undef _mm512_zextsi256_si512

// SIMDe has these two, but its aliases are wrong or missing.
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_shuffle_f32x4 simde_mm512_shuffle_f32x4

#define _mm512_cvtepi32_ps(a) PORTABLE_HALVES(__m512, __m256i, a, _mm256_cvtepi32_ps(half))
#define _mm512_cvtps_epi32(a) PORTABLE_HALVES(__m512i, __m256, a, _mm256_cvtps_epi32(half))
#define _mm512_cvtph_ps(a) PORTABLE_HALVES(__m512, __m128i, a, _mm256_cvtph_ps(half))
#define _mm512_cvtps_ph(a, mode) PORTABLE_HALVES(__m256i, __m256, a, _mm256_cvtps_ph(half, mode))
#define _mm512_srai_epi32(a, n) PORTABLE_HALVES(__m512i, __m256i, a, _mm256_srai_epi32(half, n))

#define _mm512_zextsi128_si512(a) _mm512_inserti32x4(_mm512_setzero_si512(), a, 0)
#define _mm512_zextsi256_si512(a) _mm512_inserti64x4(_mm512_setzero_si512(), a, 0)
#define _mm512_mullo_epi32 dispatch::portable::multiply_wrapping
#define _mm512_cvtepi8_epi32 dispatch::portable::convert<__m512i, int32_t, int8_t>
#define _mm512_cvtepu8_epi32 dispatch::portable::convert<__m512i, int32_t, uint8_t>
#define _mm512_cvtepu16_epi32 dispatch::portable::convert<__m512i, int32_t, uint16_t>
#define _mm512_cvtepi32_epi16 dispatch::portable::convert<__m256i, uint16_t, uint32_t>
#define _mm512_cvtusepi32_epi8(a) dispatch::portable::convert<__m128i, uint8_t, uint32_t>(a, 255)

#define _mm_maskz_loadu_epi8 dispatch::portable::load_masked<__m128i, 1>
#define _mm256_maskz_loadu_epi8 dispatch::portable::load_masked<__m256i, 1>
#define _mm512_maskz_loadu_ps dispatch::portable::load_masked<__m512, 4>
#define _mm_mask_storeu_epi8 dispatch::portable::store_masked<1>
#define _mm256_mask_storeu_epi8 dispatch::portable::store_masked<1>
#define _mm512_mask_storeu_ps dispatch::portable::store_masked<4>
