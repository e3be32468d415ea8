#include "search/rounded_queries.h"

#include <cmath>

namespace dispatch::search {
namespace {

using namespace simd;

constexpr int64_t kVectorBytes = sizeof(Ints);
// Keeps the inverse of a zero query's step finite.
constexpr float kSmallestPeak = 0x1p-90f;
// Covers the rounding of the residual itself.
constexpr float kMargin = 1.01f;

// The least step with which no panel's sum in int16 can overflow, however the factors round.
float narrow_step(const float* unit, int64_t dim, int bits, int steps) {
  const int to_a_pair = 2 * 8 / bits;
  float most = 0;
  for (int64_t first = 0; first < dim; first += 4 * steps) {
    for (const int64_t start : {first, first + to_a_pair}) {
      float sizes = 0, sum = 0;
      for (int64_t at = start; at < std::min(dim, first + 4 * steps); at += 2 * to_a_pair) {
        for (int column = 0; column < to_a_pair; ++column) {
          sizes += std::fabs(unit[at + column]), sum += unit[at + column];
        }
      }
      most = std::max(most, (sizes + std::fabs(sum)) / 2);  // The values of the heavier sign.
    }
  }
  return most / (INT16_MAX / ((1 << bits) - 1) - steps - 2);
}

// The same for a row tile, where each pair of a vector's bytes has one sum for the whole row.
template <class PlaceOf>
float narrow_row_step(const float* unit, int64_t dim, int bits, PlaceOf place_of) {
  float sizes[kVectorBytes / 2] = {};
  for (int64_t at = 0; at < dim; ++at)
    sizes[place_of(at) % kVectorBytes / 2] += std::fabs(unit[at]);
  const int64_t terms = 16 / bits * ceil_div(dim * bits, 8 * kVectorBytes);
  return *std::max_element(std::begin(sizes), std::end(sizes)) /
         (INT16_MAX / ((1 << bits) - 1) - terms);
}

}  // namespace

RoundedQueries::RoundedQueries(const Rows& table, const CodeTiles& tiles, const Ranking& ranking,
                               bool for_row_tile)
    : factors(ranking.count(), round_up(table.dim, 4 * kVectorBytes) / sizeof(float)),
      terms(ranking.count()) {
  const int bits = bits_of(table.storage), fields = 8 / bits, field_bits = __builtin_ctz(fields);
  const int64_t dim = table.dim, bytes = value_bytes(table.storage, dim);
  // A tile reads a row in pieces, and has a piece of factors for each field of each.
  const int64_t piece = for_row_tile ? kVectorBytes : 4, whole = bytes / piece * piece;
  const int64_t overlap = for_row_tile ? round_up(bytes, piece) - bytes : 0;
  const auto place_of = [&](int64_t column) {
    const int64_t byte = column >> field_bits, inside = byte & (piece - 1);
    return (byte - inside) * fields + (column & (fields - 1)) * piece + inside +
           (byte >= whole ? overlap : 0);
  };
  for (int64_t query = 0; query < ranking.count(); ++query) {
    const float* unit = ranking.units().row(query);
    Floats peaks = splat(kSmallestPeak), residuals = zero(), sums = zero();
    for (int64_t at = 0; at < dim; at += kLanes) peaks = max(peaks, size_of(load(unit + at)));
    float step = reduce<max_of_each>(peaks) / tiles.largest_factor;
    if (tiles.narrow_steps) {
      step = std::max(step, for_row_tile ? narrow_row_step(unit, dim, bits, place_of)
                                         : narrow_step(unit, dim, bits, tiles.narrow_steps));
    }
    auto* own = reinterpret_cast<int8_t*>(factors.row(query));
    for (int64_t first = 0; first < dim; first += kLanes) {
      const Ints codes = round_to_int(mul(load(unit + first), splat(1 / step)));
      const Floats lost = fma(to_floats(codes), splat(-step), load(unit + first));
      residuals = fma(lost, lost, residuals);
      sums = add(sums, to_floats(codes));
      int32_t each[kLanes];
      store(each, as_floats(codes));
      for (int at = 0; at < std::min<int64_t>(kLanes, dim - first); ++at) {
        own[place_of(first + at)] = static_cast<int8_t>(each[at]);
      }
    }
    const float gain = ranking.gains()[query];
    terms[query] = {gain * step, -gain * step * reduce<sum_of_each>(sums),
                    gain * ranking.totals()[query],
                    gain * kMargin * std::sqrt(reduce<sum_of_each>(residuals)), gain};
  }
}

}  // namespace dispatch::search
