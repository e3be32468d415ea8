// The AVX-512 intrinsics: the compiler's, or for tests on other CPUs their emulation.
#pragma once

#ifdef DISPATCH_PORTABLE
#include "../portable/intrinsics.h"
#else
#include <immintrin.h>
#endif

#include "runtime/basics.h"

namespace dispatch::simd {

// `pinned` hides from the compiler where a vector came from. The other two are in assembly, since
// GCC would otherwise move a tile's sums from register to register until they spill.
#ifdef DISPATCH_PORTABLE
DISPATCH_INLINE __m512 pinned(__m512 value) { return value; }
DISPATCH_INLINE __m512 add_product(__m512 sum, __m512 a, __m512 b) {
  return _mm512_fmadd_ps(a, b, sum);
}
DISPATCH_INLINE __m512i add_pair_products(__m512i sum, __m512i a, __m512i b) {
  return _mm512_add_epi32(sum, _mm512_madd_epi16(a, b));
}
#else
DISPATCH_INLINE __m512 pinned(__m512 value) {
  __asm__("" : "+v"(value));
  return value;
}
DISPATCH_INLINE __m512 add_product(__m512 sum, __m512 a, __m512 b) {
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
DISPATCH_INLINE __m512i add_pair_products(__m512i sum, __m512i a, __m512i b) {
  __m512i pairs;
  __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(a), "v"(b));
  return sum;
}
#endif

}  // namespace dispatch::simd
