// From each of two starts, rounding to the grid alternates with a least-squares line through the
// codes. The starts share their passes, which hides the wait for each other's divisions.
#include "rowwise/grid.h"

namespace dispatch {
namespace {

using simd::Floats;

constexpr int kParts = 16, kStarts = 2;

// Calls add(column, parts) for each column, which goes to part `column % kParts` of each sum.
template <int Count, class Add>
DISPATCH_INLINE void sum_in_parts(const Columns& columns, Floats (&totals)[Count], Add add) {
  unroll<Count>([&](int sum) DISPATCH_LAMBDA { totals[sum] = simd::zero(); });
  const int64_t count = columns.count();
  for (int first = 0; first < std::min<int64_t>(kParts, count); ++first) {
    Floats parts[Count];
    unroll<Count>([&](int sum) DISPATCH_LAMBDA { parts[sum] = simd::zero(); });
    for (int64_t column = first; column < count; column += kParts) add(columns[column], parts);
    unroll<Count>([&](int sum)
                      DISPATCH_LAMBDA { totals[sum] = simd::add(totals[sum], parts[sum]); });
  }
}

DISPATCH_INLINE void add_product(Floats& sum, Floats a, Floats b) {
  sum = simd::add(sum, simd::mul(a, b));
}

void refine(Grid (&grids)[kStarts], const Columns& columns, Floats mean, float stride,
            GridFormat format) {
  enum { kCodes, kSquares, kProducts, kSums };
  const Floats top = format.top(), count = simd::splat(static_cast<float>(columns.count()));
  Floats totals[kStarts * kSums];
  sum_in_parts(columns, totals, [&](Floats x, Floats* parts) DISPATCH_LAMBDA {
    unroll<kStarts>([&](int start) DISPATCH_LAMBDA {
      Floats* const sums = parts + start * kSums;
      const Floats above = simd::sub(x, grids[start].bias),
                   code = code_of(above, grids[start], top);
      sums[kCodes] = simd::add(sums[kCodes], code);
      sums[kSquares] = simd::fma(code, code, sums[kSquares]);  // The product is exact.
      add_product(sums[kProducts], code, above);
    });
  });
  unroll<kStarts>([&](int start) DISPATCH_LAMBDA {
    const Floats* const sums = totals + start * kSums;
    const Floats mean_code = simd::div(sums[kCodes], count);
    const Floats covariance =
        simd::sub(sums[kProducts], simd::mul(sums[kCodes], simd::sub(mean, grids[start].bias)));
    const Floats variance = simd::sub(sums[kSquares], simd::mul(sums[kCodes], mean_code));
    const Floats slope = simd::div(covariance, variance);
    const auto toward = [&](Floats old, Floats goal) DISPATCH_LAMBDA {
      return format.rounded(simd::add(old, simd::mul(simd::splat(stride), simd::sub(goal, old))));
    };
    grids[start] = grid_of(toward(grids[start].scale, slope),
                           toward(grids[start].bias, simd::sub(mean, simd::mul(slope, mean_code))));
  });
}

DISPATCH_INLINE void add_error(Floats& sum, Floats x, const Grid& grid, Floats top) {
  const Floats code = code_of(simd::sub(x, grid.bias), grid, top);
  const Floats miss = simd::sub(x, simd::add(simd::mul(code, grid.scale), grid.bias));
  add_product(sum, miss, miss);
}

}  // namespace

Grid fitted(const Grid& minmax, const Columns& columns, Floats low, GridFormat format) {
  const Floats top = format.top(), count = simd::splat(static_cast<float>(columns.count()));
  Floats first[3];
  sum_in_parts(columns, first, [&](Floats x, Floats* parts) DISPATCH_LAMBDA {
    const Floats above = simd::sub(x, low);
    parts[0] = simd::add(parts[0], above);
    add_product(parts[1], above, above);
    add_error(parts[2], x, minmax, top);
  });
  const Floats height = simd::div(first[0], count), mean = simd::add(low, height);
  // How many standard deviations the best grid for a normal row reaches.
  const float reach = format.bits == 2 ? 1.49f : format.bits == 4 ? 2.51f : 3.92f;
  const Floats variance = simd::sub(simd::div(first[1], count), simd::mul(height, height));
  const Floats radius = simd::mul(simd::sqrt(variance), simd::splat(reach));
  Grid grids[kStarts] = {minmax, grid_of(format.rounded(simd::div(simd::add(radius, radius), top)),
                                         format.rounded(simd::sub(mean, radius)))};

  // What follows a grid that is not finite differs between ISAs, so it never counts.
  Floats taints[kStarts] = {simd::zero(), taint_of(grids[1])};
  // A line moves the grid only a little, so all rounds but the last go several times as far.
  for (int left = format.bits == 2 ? 3 : 5; left > 0; --left) {
    refine(grids, columns, mean, format.bits == 2 ? std::min(left, 2) : left, format);
    for (int start = 0; start < kStarts; ++start)
      taints[start] = simd::add(taints[start], taint_of(grids[start]));
  }

  Floats errors[kStarts], least = first[2];
  sum_in_parts(columns, errors, [&](Floats x, Floats* parts) DISPATCH_LAMBDA {
    unroll<kStarts>([&](int start)
                        DISPATCH_LAMBDA { add_error(parts[start], x, grids[start], top); });
  });
  Grid best = minmax;
  for (int start = 0; start < kStarts; ++start) {
    // It must win by more than the rounding of its error, which is relative until it underflows.
    const Floats error = simd::add(errors[start], taints[start]);
    const simd::Mask wins = simd::less(
        simd::add(simd::mul(error, simd::splat(1 + 0x1p-10f)), simd::splat(0x1p-120f)), least);
    best = select(wins, grids[start], best);
    least = simd::select(wins, error, least);
  }
  return best;
}

}  // namespace dispatch
