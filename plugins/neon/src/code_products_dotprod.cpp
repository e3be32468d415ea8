#include "search/code_tiles.h"

namespace dispatch::search {
namespace {

// sdot takes signed bytes on both sides, so codes of 8 bits are moved down by 128.
template <int Offset>
struct DotProductLanes : WideLanes {
  static constexpr int kOffset = Offset;

  static DISPATCH_INLINE simd::Ints multiply_add(simd::Ints codes, simd::Ints factors,
                                                 simd::Ints sum) {
    if (Offset) codes = simd::bit_xor(codes, simd::splat_int(0x01010101u * Offset));
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum.low) : "w"(codes.low), "w"(factors.low));
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum.high) : "w"(codes.high), "w"(factors.high));
    return sum;
  }
};

}  // namespace

const CodeTiles* dot_product_code_tiles(int bits) {
  return code_tiles_for<DotProductLanes<0>, DotProductLanes<128>, 6>(bits);
}

}  // namespace dispatch::search
