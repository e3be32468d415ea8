// The reference's arithmetic, bit for bit. With codes q and a zero point z for a row of `x`:
//
//   x . w = (sum q w - z sum w) * the column's scale * the row's step
#include <cfloat>
#include <cmath>

#include "encode.h"
#include "gemm/packing.h"
#include "gemm_lanes.h"
#include "linear/layer.h"
#include "rows/floats.h"

namespace dispatch::gemm {
namespace {

constexpr int64_t kCodesAtOnce = 4 * kLanes;

// It lies before the row's factors.
struct RowScale {
  float step;
  int32_t zero;  // What is left of the zero point in the factors.
};

// Calls body(position, a, b, c, d) on four vectors at a time. Past the end they hold zeros.
template <class Body>
DISPATCH_INLINE void by_four_vectors(const uint8_t* row, int64_t count, Body body) {
  int64_t at = 0;
  for (; at + kCodesAtOnce <= count; at += kCodesAtOnce) {
    const auto vector = [&](int index) DISPATCH_LAMBDA {
      return load_lanes(row, at + index * kLanes, kLanes);
    };
    body(at, vector(0), vector(1), vector(2), vector(3));
  }
  if (at == count) return;
  const auto vector = [&](int index) DISPATCH_LAMBDA {
    const int64_t first = at + index * kLanes;
    if (first >= count) return simd::zero();
    return load_lanes(row, first, static_cast<int>(std::min<int64_t>(kLanes, count - first)));
  };
  body(at, vector(0), vector(1), vector(2), vector(3));
}

// Of up to kLanes rows. A step is NaN unless its row is finite.
struct Ranges {
  Ranges(const Matrix& x, int64_t rows, int64_t depth) {
    using namespace simd;
    Floats lows[kLanes] = {}, highs[kLanes] = {};
    for (int64_t row = 0; row < rows; ++row) {
      Floats low = zero(), high = zero();
      Mask has_nan = first_lanes(0);
      by_four_vectors(x.at(row, 0), depth,
                      [&](int64_t, Floats a, Floats b, Floats c, Floats d) DISPATCH_LAMBDA {
                        low = min(low, min(min(a, b), min(c, d)));
                        high = max(high, max(max(a, b), max(c, d)));
                        has_nan = either(has_nan, either(is_either_nan(a, b), is_either_nan(c, d)));
                      });
      lows[row] = select(has_nan, zero(), low);
      highs[row] = select(has_nan, splat(INFINITY), high);
    }
    const Floats low = min_of_each(lows), high = max_of_each(highs), half = splat(0.5f);
    const Floats step =
        max(div(sub(mul(high, half), mul(low, half)), splat(127.5f)), splat(FLT_MIN));
    const Floats inverse = div(splat(1), step);
    store(steps, add(step, sub(step, step)));
    store(inverses, inverse);
    store(zeros, as_floats(round_to_int(nan_to_zero(mul(sub(zero(), low), inverse)))));
  }

  float steps[kLanes], inverses[kLanes];
  int32_t zeros[kLanes];
};

// Saturating clamps the codes. Signed ones are 128 lower.
template <bool Signed>
void quantize_row(const uint8_t* x, int64_t depth, float inverse, int32_t zero, uint8_t* codes) {
  using namespace simd;
  const Floats factor = splat(inverse);
  const Ints lift = splat_int(zero);
  by_four_vectors(x, depth, [&](int64_t at, auto... values) DISPATCH_LAMBDA {
    if constexpr (Signed) {
      store_signed_bytes(codes + at, add(round_to_int(mul(values, factor)), lift)...);
    } else {
      store_codes<8>(codes + at, add(round_to_int(mul(values, factor)), lift)...);
    }
  });
}

class ScaledArithmetic final : public Arithmetic {
 public:
  ScaledArithmetic(const Layer& layer, ColumnScales columns, const TileSet& set)
      : layer_(layer), columns_(columns) {
    tiles = &set;
    group = set.factors == Factors::kByRuns ? kScaledGroup : kInt8Group;
    speed = 2.5;
    copies_left = true;
    copies_right = false;
  }

  Left left(const Matrices& of, Span rows, Span depth, Scratch& scratch) const override {
    const int64_t k = depth.count, codes_bytes = round_up(k, kCodesAtOnce);
    const Factors form = tiles->factors;
    const int64_t stride = padded_row(codes_bytes * tiles->factor_bytes / group + sizeof(RowScale));
    uint8_t* spare = scratch.take((1 + rows.count) * stride);
    uint8_t* target = spare + stride;
    for (int64_t first = 0; first < rows.count; first += kLanes) {
      const Matrix x = of.a.from(rows.first + first, 0);
      const int64_t count = std::min<int64_t>(kLanes, rows.count - first);
      const Ranges ranges(x, count, k);
      for (int64_t row = 0; row < count; ++row) {
        uint8_t* factors = target + (first + row) * stride;
        int32_t zero = ranges.zeros[row];
        if (form == Factors::kSigned) {
          quantize_row<true>(x.at(row, 0), k, ranges.inverses[row], zero -= 128, factors);
        } else if (form == Factors::kWidened) {
          quantize_row<false>(x.at(row, 0), k, ranges.inverses[row], zero, spare);
          pack_int8_row({spare, 0, 1, 1}, k, {0, std::exchange(zero, 0)}, form, factors);
        } else {
          quantize_row<false>(x.at(row, 0), k, ranges.inverses[row], zero, factors);
        }
        write(factors - sizeof(RowScale), RowScale{ranges.steps[row], zero});
      }
    }
    return {target, stride, nullptr};
  }

  RightBlock right(const Matrices& of, Span depth, Span columns, Scratch&) const override {
    Right panels = packed_block(of.b, depth, columns);
    panels.step *= group / kInt8Group;
    return {panels, columns.count, nullptr};
  }

  // Turns the int32 sums into results where they lie, while they are in the cache.
  void finish_strip(const Block& block, Span strip) const override {
    const bool is_relu = layer_.activation == Activation::kRelu;
    const auto scale = is_relu ? (layer_.bias ? scale_row<true, true> : scale_row<false, true>)
                               : (layer_.bias ? scale_row<true, false> : scale_row<false, false>);
    const int64_t offset = block.columns.first * kSumBytes;
    const ColumnScales columns{columns_.scales + offset, columns_.sums + offset};
    const Tiles rows = block.tiles.from_row(strip.first);
    for (int64_t row = 0; row < strip.count; ++row) {
      scale(rows.c + row * rows.c_stride, block.columns.count, columns,
            layer_.bias ? layer_.bias + offset : nullptr,
            read<RowScale>(rows.a.data + row * rows.a.stride - sizeof(RowScale)));
    }
    if (!is_relu)
      activate(layer_.activation, rows.c, rows.c_stride, strip.count, block.columns.count);
  }

 private:
  template <bool HasBias, bool Relu>
  static void scale_row(uint8_t* sums, int64_t count, ColumnScales columns, const uint8_t* bias,
                        RowScale row) {
    using namespace simd;
    const Floats step = splat(row.step);
    const Ints less_zero = splat_int(-row.zero);
    for_vectors(count, [&](int64_t at, int lanes) DISPATCH_LAMBDA {
      const Ints excess = mul(as_ints(load_lanes(columns.sums, at, kLanes)), less_zero);
      const Floats exact = to_floats(add(as_ints(load_lanes(sums, at, lanes)), excess));
      Floats result = mul(mul(exact, load_lanes(columns.scales, at, kLanes)), step);
      if (HasBias) result = add(result, load_lanes(bias, at, lanes));
      store_lanes(reinterpret_cast<float*>(sums) + at, Relu ? relu(result) : result, lanes);
    });
  }

  const Layer& layer_;
  ColumnScales columns_;
};

const TileSet& tiles_for(bool has_dot_product) {
  if constexpr (kHasSevenBitTiles) {
    if (!has_dot_product) return tiles_by_runs();
  }
  return int8_tiles(has_dot_product);
}

}  // namespace

void multiply_by_int8(const Layer& layer, ColumnScales columns, bool has_dot_product) {
  Blocking whole_rows = layer.blocking;
  whole_rows.kc = layer.product.k;
  multiply(layer.product, whole_rows, ScaledArithmetic(layer, columns, tiles_for(has_dot_product)));
}

}  // namespace dispatch::gemm
