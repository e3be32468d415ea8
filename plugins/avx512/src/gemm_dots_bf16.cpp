// vdpbf16ps adds two products of bfloat16 to each float32 sum.
#include "bits.h"
#include "gemm/float_lanes.h"

namespace dispatch::gemm {
namespace {

struct DotProductLanes : FloatSums {
  static constexpr int kPhases = 1, kVectorBytes = 64, kUnroll = 2;
  static constexpr Factors kFactors = Factors::kAsGiven;

  static DISPATCH_INLINE Sum columns(const uint8_t* b, int) { return load(b); }
  static DISPATCH_INLINE Sum multiply_add(Sum pair, Sum columns, Sum sum) {
#ifdef DISPATCH_PORTABLE
    return portable::add_bfloat16_products(sum, pair, columns);
#else
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(pair), "v"(columns));
    return sum;
#endif
  }
};

}  // namespace

const TileSet& bfloat16_dot_tiles() { return kTileSet<DotProductLanes>; }

}  // namespace dispatch::gemm
