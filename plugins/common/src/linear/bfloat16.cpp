#include "gemm/float_arithmetic.h"
#include "gemm/packing.h"
#include "linear/layer.h"
#include "rows/floats.h"

namespace dispatch::gemm {
namespace {

// To the nearest bfloat16, with ties to even.
DISPATCH_INLINE simd::Ints rounded(simd::Floats x) {
  using namespace simd;
  const Ints bits = as_ints(x), odd = bit_and(shift_right<16>(bits), splat_int(1));
  const Ints nearest = bit_and(add(add(bits, splat_int(0x7FFF)), odd), splat_int(0xFFFF0000));
  return as_ints(select(is_nan(x), as_floats(splat_int(0x7FC00000)), as_floats(nearest)));
}

class Bfloat16Arithmetic final : public FloatArithmetic {
 public:
  Bfloat16Arithmetic(const Layer& layer, const TileSet& set)
      : FloatArithmetic(layer.product, layer.blocking, true, layer.bias, layer.activation) {
    tiles = &set;
    group = kBfloat16Group;
    copies_left = true;
  }

  // Whole vectors are written, so an odd K ends with a zero.
  Left left(const Matrices& of, Span rows, Span depth, Scratch& scratch) const override {
    const int64_t size = tiles->factor_bytes / group;
    const int64_t stride = padded_row(depth.count * size);
    uint8_t* target = scratch.take(rows.count * stride);
    for (int64_t row = 0; row < rows.count; ++row) {
      const uint8_t* source = of.a.at(rows.first + row, depth.first);
      uint8_t* factors = target + row * stride;
      for_vectors(depth.count, [&](int64_t at, int lanes) DISPATCH_LAMBDA {
        const simd::Ints values = rounded(load_lanes(source, at, lanes));
        if (size == 2) return simd::store_high_halves(factors + 2 * at, values);
        simd::store(factors + 4 * at, simd::as_floats(values));
      });
    }
    return {target, stride, nullptr};
  }
};

}  // namespace

void multiply_by_bfloat16(const Layer& layer, bool has_dot_product) {
  const TileSet& set = has_dot_product ? bfloat16_dot_tiles() : bfloat16_tiles();
  multiply(layer.product, layer.blocking, Bfloat16Arithmetic(layer, set));
}

}  // namespace dispatch::gemm
