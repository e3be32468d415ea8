// A search's products of codes. Without VNNI, vpmaddubsw gives the sums of pairs, in int16.
#pragma once

#include "search/code_tiles.h"

namespace dispatch::search {

struct SmallCodeLanes : WideLanes {
  static constexpr bool kIsNarrow = true;

  static DISPATCH_INLINE __m512i multiply_add(__m512i codes, __m512i factors, __m512i sum) {
    return _mm512_add_epi16(sum, _mm512_maddubs_epi16(codes, factors));
  }
  static DISPATCH_INLINE __m512i widen(__m512i sum) {
    return _mm512_madd_epi16(sum, simd::splat_int(0x00010001));
  }
};

struct ByteCodeLanes : WideLanes {
  static constexpr int kLargestFactor = 64;  // Or a pair would saturate.

  static DISPATCH_INLINE __m512i multiply_add(__m512i codes, __m512i factors, __m512i sum) {
    return simd::add(sum, SmallCodeLanes::widen(_mm512_maddubs_epi16(codes, factors)));
  }
};

const CodeTiles* vnni_code_tiles(int bits);

inline const CodeTiles* code_tiles(int bits, bool has_vnni) {
  return has_vnni ? vnni_code_tiles(bits) : code_tiles_for<SmallCodeLanes, ByteCodeLanes, 8>(bits);
}

}  // namespace dispatch::search
