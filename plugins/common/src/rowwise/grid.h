// The grids of kLanes rows, one to a lane: the evenly spaced values that their codes stand for.
// Every operation mirrors the reference's `grids.py` and `fitting.py`, so that the bytes agree.
#pragma once

#include <vector>

#include "rows/floats.h"

namespace dispatch {

// `x - bias` times `inverse` is a code.
struct Grid {
  simd::Floats scale, bias, inverse;
};

// What a row format asks of a grid.
struct GridFormat {
  DISPATCH_INLINE simd::Floats top() const { return simd::splat((1 << bits) - 1); }
  DISPATCH_INLINE simd::Floats smallest_step() const {
    return simd::splat(has_halves ? 0x1p-24f : 0x1p-126f);
  }
  // To the type of a scale or a bias.
  DISPATCH_INLINE simd::Floats rounded(simd::Floats value) const {
    return has_halves ? simd::round_to_half(value) : value;
  }

  int bits;
  bool has_halves;
};

// Up to kLanes rows on their side, so that a vector holds one column and a row's sums stay in its
// lane. Missing rows are zeros.
class Columns {
 public:
  void load(const Rows& rows, int64_t first, int count);

  int64_t count() const { return count_; }
  DISPATCH_INLINE simd::Floats operator[](int64_t column) const {
    return simd::load(&vectors_[column]);
  }

 private:
  struct alignas(4 * kLanes) Vector {
    float lanes[kLanes];
  };

  std::vector<Vector> vectors_;
  int64_t count_ = 0;
};

DISPATCH_INLINE Grid grid_of(simd::Floats scale, simd::Floats bias) {
  return {scale, bias, simd::div(simd::splat(1), scale)};
}

DISPATCH_INLINE Grid select(simd::Mask mask, const Grid& yes, const Grid& no) {
  return {simd::select(mask, yes.scale, no.scale), simd::select(mask, yes.bias, no.bias),
          simd::select(mask, yes.inverse, no.inverse)};
}

// 0 where the grid is finite, and NaN elsewhere.
DISPATCH_INLINE simd::Floats taint_of(const Grid& grid) {
  return simd::add(simd::add(simd::sub(grid.scale, grid.scale), simd::sub(grid.bias, grid.bias)),
                   simd::sub(grid.inverse, grid.inverse));
}

// Of a value whose bias is already subtracted.
DISPATCH_INLINE simd::Floats code_of(simd::Floats above, const Grid& grid, simd::Floats top) {
  const simd::Floats scaled = simd::max(simd::mul(above, grid.inverse), simd::zero());
  return simd::to_floats(simd::round_to_int(simd::min(scaled, top)));
}

// Where PyTorch's grid leaves a value more than a step off, one that covers the whole row.
// `step` is its scale before any rounding.
Grid mended(const Grid& grid, simd::Floats step, const Columns& columns, simd::Floats low,
            simd::Floats high, GridFormat format);

// The grid with the least squared error among `minmax` and those that are fitted.
Grid fitted(const Grid& minmax, const Columns& columns, simd::Floats low, GridFormat format);

}  // namespace dispatch
