// Estimates from the products of a table's own codes, so that fewer bits take less time.
//
// A row is x = t (c - m) + b, where m is its mean code or the middle of their range. A unit query
// is q = s z + e, with z in bytes. So only the rounding of the query leaves any doubt:
//
//   q . x  <=  t s (z . c - m sum z) + b sum q + |t| |c - m| |e|
#pragma once

#include <cmath>

#include "search/rounded_queries.h"

namespace dispatch::search {

// A vector of rows' scales, and the values of their code 0.
struct RowGrids {
  simd::Floats scale, lowest;
};

class CodeBounds {
 public:
  CodeBounds(const Rows& table, const CodeTiles& tiles, Ranking& ranking, bool for_row_tile)
      : queries(table, tiles, ranking, for_row_tile),
        ranking_(ranking),
        dim_(static_cast<float>(table.dim)),
        root_(std::sqrt(dim_)),
        top_(static_cast<float>((1 << bits_of(table.storage)) - 1)),
        offset_(static_cast<float>(tiles.offset)) {}

  // For a dot product, with m in the middle of the range and each code at an end of it. It is
  // loose, but needs no moments.
  DISPATCH_INLINE simd::Floats by_range(int64_t query, RowGrids rows, simd::Ints products) const {
    using namespace simd;
    const QueryTerms& of = queries.terms[query];
    const float middle = top_ / 2, centre = of.total * middle + of.start * (middle - offset_);
    const Floats size = largest(rows),
                 sum = fma(to_floats(products), splat(of.step), splat(centre));
    Floats estimates = fma(mul(size, size), zero(), splat(kUnderflow));  // NaN if they overflow.
    estimates = fma(size, splat(root_ * kRounding), estimates);
    estimates = fma(size_of(rows.scale), splat(of.residual * middle * root_), estimates);
    return fma(rows.scale, sum, fma(rows.lowest, splat(of.total), estimates));
  }

  // Hands the ranking those of a vector of rows that pass. Their moments are the sums of their
  // codes' squares and of their codes, and products_of(query) gives their products.
  template <int Bits, class Products>
  DISPATCH_INLINE void compare(RowList rows, RowGrids grids, simd::Ints code_squares,
                               simd::Ints code_sums, Products products_of) const {
    using namespace simd;
    const Floats scale = grids.scale, size = mul(largest(grids), splat(root_));
    const Floats sum = to_floats(code_sums), squares = to_floats(code_squares);
    Floats middle = mul(sum, splat(1 / dim_));
    const Floats variance = sub(squares, mul(sum, middle));
    Floats spread = sqrt(fma(squares, splat(kRounding), variance));
    if constexpr (Bits == 8) {
      middle = fma(middle, splat(16), splat(7.5f));
      spread = fma(spread, splat(16), splat(7.5f * root_));
    }
    const Floats bias = fma(scale, middle, grids.lowest), rounding = mul(size, splat(kRounding));
    RowTerms terms{splat(1), mul(mul(size, size), zero()), zero()};  // NaN if they overflow.
    if (ranking_.needs_squares()) {
      const Floats squares = fma(mul(scale, scale), variance, mul(mul(bias, bias), splat(dim_)));
      terms = ranking_.terms(squares, mul(mul(size, size), splat(kRounding)));
    }
    const Floats by_sum = mul(scale, terms.scale), by_total = mul(bias, terms.scale);
    const Floats by_start = mul(by_sum, sub(middle, splat(offset_)));
    const Floats by_residual = mul(size_of(by_sum), spread), shift = terms.shift;
    const Floats by_gain = fma(add(rounding, splat(kUnderflow)), terms.scale, terms.slack);
    const QueryTerms* const all = queries.terms.data();
    const float* const bars = ranking_.bars();
    for (int64_t query = 0, count = ranking_.count(); query < count; ++query) {
      const QueryTerms& of = all[query];
      Floats estimates = fma(by_gain, splat(of.gain), shift);
      estimates = fma(by_residual, splat(of.residual), estimates);
      estimates = fma(by_total, splat(of.total), estimates);
      estimates = fma(by_start, splat(of.start), estimates);
      estimates = fma(by_sum, mul(to_floats(products_of(query)), splat(of.step)), estimates);
      if (!unlikely(any_passes(estimates, splat(bars[query])))) continue;
      ranking_.consider_rows(query, rows.numbers, rows.count, estimates);
    }
  }

  const RoundedQueries queries;

 private:
  // Covers float32's rounding here, as a share of the sizes of a row's terms.
  static constexpr float kRounding = 0x1p-19f, kUnderflow = 0x1p-100f;

  // No value of a row is larger.
  DISPATCH_INLINE simd::Floats largest(RowGrids rows) const {
    return simd::fma(size_of(rows.scale), simd::splat(top_), size_of(rows.lowest));
  }

  Ranking& ranking_;
  const float dim_, root_, top_, offset_;
};

// What a tile that reads `count` rows is to fetch. Rows that lie apart are fetched here, at once.
DISPATCH_INLINE Ahead rows_ahead(const Rows& table, RowList list, int count, int64_t step) {
  const int64_t* later = list.numbers + list.ahead;
  const int64_t spare = table.stride - value_bytes(table.storage, table.dim);
  const auto first = reinterpret_cast<uintptr_t>(table.values + later[0] * table.stride);
  const bool is_run = later[count - 1] - later[0] == count - 1;
  if (step && is_run && spare >= 0 && spare <= kCacheLine) return {first, step};
  for (int row = 0; row < count; ++row) fetch_row(table, later[row]);
  return {first, 0};
}

}  // namespace dispatch::search
