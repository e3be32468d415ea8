#include "rowwise/grid.h"

namespace dispatch {
namespace {

using simd::Floats;

DISPATCH_INLINE Floats size_of(Floats value) {
  return simd::as_floats(simd::bit_and(simd::as_ints(value), simd::splat_int(0x7FFFFFFF)));
}

DISPATCH_INLINE Floats negated(Floats value) { return simd::mul(value, simd::splat(-1)); }

// The nearest float16 that is not larger. Half a unit of its last place tips the rounding.
Floats half_below(Floats value) {
  const Floats nearest = simd::round_to_half(value);
  const Floats tip =
      simd::max(simd::mul(size_of(value), simd::splat(0x1p-11f)), simd::splat(0x1p-25f));
  return simd::select(simd::less(value, nearest), simd::round_to_half(simd::sub(value, tip)),
                      nearest);
}

}  // namespace

void Columns::load(const Rows& rows, int64_t first, int count) {
  count_ = rows.dim;
  vectors_.resize(round_up(count_, kLanes));
  Vector* const vectors = vectors_.data();
  const uint8_t* const values = rows.values + first * rows.stride;
  const int64_t stride = rows.stride;
  with_float_storage(rows.storage, [&](auto storage) {
    for (int row = 0; row < count; ++row)
      for_vectors(count_, [&](int64_t column, int lanes) DISPATCH_LAMBDA {
        simd::store(vectors + column + row,
                    load_lanes<decltype(storage)::value>(values + row * stride, column, lanes));
      });
  });
  for (int64_t column = 0; column < count_; column += kLanes) {
    Floats square[kLanes];
    unroll<kLanes>([&](int row) DISPATCH_LAMBDA {
      square[row] = row < count ? simd::load(vectors + column + row) : simd::zero();
    });
    simd::transpose(square);
    unroll<kLanes>([&](int at) DISPATCH_LAMBDA { simd::store(vectors + column + at, square[at]); });
  }
}

Grid mended(const Grid& grid, Floats step, const Columns& columns, Floats low, Floats high,
            GridFormat format) {
  const Floats top = format.top(), limit = simd::max(size_of(step), format.smallest_step());
  simd::Mask is_off = simd::first_lanes(0);
  for (int64_t column = 0; column < columns.count(); ++column) {
    const Floats above = simd::sub(columns[column], grid.bias);
    const Floats miss = simd::sub(above, simd::mul(code_of(above, grid, top), grid.scale));
    is_off = simd::either(is_off, simd::less(limit, size_of(miss)));
  }
  const Floats bias = format.has_halves ? half_below(low) : low;
  Floats wider = simd::div(simd::sub(high, bias), top);
  if (format.has_halves) wider = negated(half_below(negated(wider)));
  const Grid covering = grid_of(simd::max(wider, format.smallest_step()), bias);
  return select(simd::is_nan(taint_of(covering)), grid, select(is_off, covering, grid));
}

}  // namespace dispatch
