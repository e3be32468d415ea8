#include "search/code_tiles.h"

namespace dispatch::search {
namespace {

struct VnniLanes : WideLanes {
  static DISPATCH_INLINE __m512i multiply_add(__m512i codes, __m512i factors, __m512i sum) {
#ifdef DISPATCH_PORTABLE
    return _mm512_dpbusd_epi32(sum, codes, factors);
#else
    // In assembly, since GCC would move the sums from register to register.
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(factors));
    return sum;
#endif
  }
};

}  // namespace

const CodeTiles* vnni_code_tiles(int bits) { return code_tiles_for<VnniLanes, VnniLanes, 8>(bits); }

}  // namespace dispatch::search
