// bfdot multiplies four columns' pairs of bfloat16 by a row's pair in one instruction.
#include "gemm/float_lanes.h"

namespace dispatch::gemm {
namespace {

struct DotProductLanes : FloatSums {
  static constexpr int kPhases = 1, kVectorBytes = 32, kUnroll = 2;
  static constexpr Factors kFactors = Factors::kAsGiven;

  static DISPATCH_INLINE Sum columns(const uint8_t* b, int) { return load(b); }
  static DISPATCH_INLINE Sum multiply_add(float pair, Sum columns, Sum sum) {
    __asm__("bfdot %0.4s, %1.8h, %2.2h[0]" : "+w"(sum.low) : "w"(columns.low), "w"(pair));
    __asm__("bfdot %0.4s, %1.8h, %2.2h[0]" : "+w"(sum.high) : "w"(columns.high), "w"(pair));
    return sum;
  }
};

}  // namespace

const TileSet& bfloat16_dot_tiles() { return kTileSet<DotProductLanes>; }

}  // namespace dispatch::gemm
