#include "bits.h"
#include "decode.h"
#include "gemm/float_lanes.h"

namespace dispatch::gemm {
namespace {

template <Storage B>
struct FloatLanes : FloatSums {
  static constexpr int kPhases = 1, kVectorBytes = vector_bytes(B), kUnroll = 4;
  static constexpr Factors kFactors = Factors::kAsGiven;

  static DISPATCH_INLINE Sum columns(const uint8_t* b, int) { return simd::Decoder<B>::one(b); }
};

// A step multiplies the low half of each column's pair, then the high one.
struct Bfloat16Lanes : FloatSums {
  static constexpr int kPhases = 2, kVectorBytes = 4 * kLanes, kUnroll = 1;
  static constexpr Factors kFactors = Factors::kWidened;

  static DISPATCH_INLINE Sum columns(const uint8_t* b, int high) {
    using namespace simd;
    // Loading the pairs and the mask again is free, and keeping them would take the sums'
    // registers.
    static constexpr uint32_t kHighHalf = 0xFFFF0000;
    const Ints pairs = as_ints(load(high ? opaque(b) : b));
    if (!high) return as_floats(mul(pairs, splat_int(1 << 16)));
    const auto* mask = &kHighHalf;
    __asm__ volatile("" : "+r"(mask));
    return as_floats(bit_and(pairs, as_ints(broadcast(mask))));
  }
};

}  // namespace

const TileSet& float32_tiles() { return kTileSet<FloatLanes<Storage::kF32>>; }
const TileSet& float16_tiles() { return kTileSet<FloatLanes<Storage::kF16>>; }
const TileSet& bfloat16_tiles() { return kTileSet<Bfloat16Lanes>; }
__attribute__((weak)) const TileSet& bfloat16_dot_tiles() { return bfloat16_tiles(); }

}  // namespace dispatch::gemm
