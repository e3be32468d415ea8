// Reading and writing the first of a vector's 16 lanes, which are bytes, 16-bit values or floats.
//
// A masked access would be shorter, but it waits for the cache lines of its unused lanes too. Past
// a row's end nothing has prefetched those, so a look-up in a large table would take a second miss.
// Instead the lanes go as one plain piece, or as two that overlap.
#pragma once

#include "intrinsics.h"

namespace dispatch::simd {

// Each lane takes the one that is `lanes` above it, or below if that is negative. A lane with no
// such neighbour gets one from the other end, or 0.
DISPATCH_INLINE __m128i shifted_down(__m128i a, int lanes) {
  const __m128i numbers = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  return _mm_shuffle_epi8(a, _mm_add_epi8(numbers, _mm_set1_epi8(static_cast<char>(lanes))));
}
DISPATCH_INLINE __m256i shifted_down(__m256i a, int lanes) {
  const __m256i numbers = _mm256_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  return _mm256_permutexvar_epi16(
      _mm256_add_epi16(numbers, _mm256_set1_epi16(static_cast<short>(lanes))), a);
}
DISPATCH_INLINE __m512i shifted_down(__m512i a, int lanes) {
  const __m512i numbers = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  return _mm512_permutexvar_epi32(_mm512_add_epi32(numbers, _mm512_set1_epi32(lanes)), a);
}

// `Size` bytes, and zeros after them.
template <class Vector, int Size>
DISPATCH_INLINE Vector load_piece(const uint8_t* source) {
  if constexpr (Size == sizeof(Vector)) {
    return read<Vector>(source);
  } else if constexpr (Size == 32) {
    return _mm512_zextsi256_si512(read<__m256i>(source));
  } else if constexpr (sizeof(Vector) == 64) {
    return _mm512_zextsi128_si512((load_piece<__m128i, Size>(source)));
  } else if constexpr (sizeof(Vector) == 32) {
    return _mm256_zextsi128_si256(load_piece<__m128i, Size>(source));
  } else if constexpr (Size == 8) {
    return _mm_cvtsi64_si128(read<int64_t>(source));
  } else {
    return _mm_cvtsi32_si128(Size == 4   ? read<int32_t>(source)
                             : Size == 2 ? read<uint16_t>(source)
                                         : *source);
  }
}

// The first `lanes`, at least 1, and zeros after them. Each piece is the largest that they fill.
template <class Vector, int Piece = kLanes>
DISPATCH_INLINE Vector load_first(const uint8_t* source, int lanes) {
  constexpr int kSize = sizeof(Vector) / kLanes;
  if constexpr (Piece > 1) {
    if (lanes < Piece) return load_first<Vector, Piece / 2>(source, lanes);
  }
  const Vector front = load_piece<Vector, Piece * kSize>(source);
  if (Piece == 1 || Piece == kLanes || lanes == Piece) return front;
  const int rest = lanes - Piece;
  return front | shifted_down(load_piece<Vector, Piece * kSize>(source + rest * kSize), -rest);
}

template <class Vector, int Piece = kLanes>
DISPATCH_INLINE void store_first(void* target, Vector a, int lanes) {
  constexpr int kSize = sizeof(Vector) / kLanes;
  if constexpr (Piece > 1) {
    if (lanes < Piece) return store_first<Vector, Piece / 2>(target, a, lanes);
  }
  std::memcpy(target, &a, Piece * kSize);
  if (Piece == 1 || Piece == kLanes || lanes == Piece) return;
  const int rest = lanes - Piece;
  const Vector back = shifted_down(a, rest);
  std::memcpy(static_cast<uint8_t*>(target) + rest * kSize, &back, Piece * kSize);
}

}  // namespace dispatch::simd
