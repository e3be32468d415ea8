// A search's products of codes. vpmaddubsw gives the sums of pairs, in int16.
#pragma once

#include "search/code_tiles.h"

namespace dispatch::search {

struct SmallCodeLanes : WideLanes {
  static constexpr bool kIsNarrow = true;

  // In assembly, since GCC would reorder the integer additions until the sums spill.
  static DISPATCH_INLINE __m256i multiply_add(__m256i codes, __m256i factors, __m256i sum) {
    __m256i pairs;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
            : "+x"(sum), "=&x"(pairs)
            : "x"(codes), "x"(factors));
    return sum;
  }
  static DISPATCH_INLINE __m256i widen(__m256i sum) {
    return _mm256_madd_epi16(sum, _mm256_set1_epi16(1));
  }
};

struct ByteCodeLanes : WideLanes {
  static constexpr int kLargestFactor = 64;  // Or a pair would saturate.

  static DISPATCH_INLINE __m256i multiply_add(__m256i codes, __m256i factors, __m256i sum) {
    return simd::add(sum, SmallCodeLanes::widen(_mm256_maddubs_epi16(codes, factors)));
  }
};

inline const CodeTiles* code_tiles(int bits, bool) {
  return code_tiles_for<SmallCodeLanes, ByteCodeLanes, 6>(bits);
}

}  // namespace dispatch::search
