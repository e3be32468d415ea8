#include "search/strips.h"

#include <cmath>

#include "encode.h"
#include "gemm/packing.h"

namespace dispatch::search {
namespace {

constexpr int64_t kSize = sizeof(float);
constexpr float kLargestCode = 127;
// Keeps the inverse of a step finite.
constexpr float kSmallestPeak = 0x1p-90f;
// Covers the rounding of the bounds themselves.
constexpr double kMargin = 1.01;
enum { kSteps, kResiduals, kTerms };

uint8_t* bytes_of(float* values) { return reinterpret_cast<uint8_t*>(values); }

gemm::Tiles tiles_over(Vectors left, gemm::Right right, Vectors products, int64_t steps) {
  const gemm::Left rows{bytes_of(left.data), left.stride * kSize, nullptr};
  return {rows,  right, bytes_of(products.data), products.stride * kSize, 0, steps, nullptr,
          false, false};
}

}  // namespace

FloatStrips::FloatStrips(const Ranking& ranking, int64_t dim, Vectors values, Vectors products)
    : columns_(round_up(ranking.count(), kLanes)) {
  const gemm::Matrix units{bytes_of(ranking.units().data), kSize, ranking.units().stride * kSize,
                           kSize};
  uint8_t* panels = panels_.take(gemm::panel_bytes(dim, columns_));
  tiles_ = tiles_over(values, gemm::pack_float_panels(units, dim, columns_, panels), products, dim);
}

void FloatStrips::multiply(int rows, int64_t n0, simd::Floats) const {
  gemm::multiply_strip(tiles_, gemm::float32_tiles(), n0, rows, columns_);
}

// With a query q = s z + e and a row x = t (y + f), for codes z and y and each |f| at most a half:
//
//   q . x  <=  s t (z . y + sum |z| / 2) + |e| |x|
ByteStrips::ByteStrips(const Ranking& ranking, int64_t dim, Vectors values, Vectors products,
                       const gemm::TileSet& set)
    : set_(set),
      width_(round_up(dim, kBytesAtOnce)),
      columns_(round_up(ranking.count(), kLanes)),
      values_(values),
      products_(products),
      codes_(kLanes, width_ / kSize),
      by_query_(3, columns_) {
  std::vector<uint8_t> codes(columns_ * dim);
  const float largest_code = set.factors == gemm::Factors::kBySevenBits ? 64 : kLargestCode;
  for (int64_t query = 0; query < ranking.count(); ++query) {
    const float* unit = ranking.units().row(query);
    float peak = kSmallestPeak;
    for (int64_t at = 0; at < dim; ++at) peak = std::max(peak, std::fabs(unit[at]));
    const float step = by_query_.row(kSteps)[query] = peak / largest_code;
    double residual = 0;
    int32_t sum = 0, sizes = 0;
    for (int64_t at = 0; at < dim; ++at) {
      const auto code = static_cast<int32_t>(std::nearbyint(unit[at] / step));
      const double lost = unit[at] - static_cast<double>(step) * code;
      codes[query * dim + at] = static_cast<uint8_t>(code);
      residual += lost * lost, sum += code, sizes += std::abs(code);
    }
    by_query_.row(kResiduals)[query] = static_cast<float>(kMargin * std::sqrt(residual));
    const int32_t lift = set.factors == gemm::Factors::kSigned ? 0 : 128 * sum;
    write(by_query_.row(kTerms) + query,
          static_cast<int32_t>(std::ceil(kMargin * sizes / 2)) - lift);
  }
  const int64_t steps = ceil_div(dim, gemm::kInt8Group);
  uint8_t* panels = panels_.take(gemm::panel_bytes(steps, columns_));
  tiles_ = tiles_over(codes_,
                      gemm::pack_int8_panels({codes.data(), 1, dim, 1}, dim, columns_, 0, panels),
                      products, steps);
  tiles_.column_terms = bytes_of(by_query_.row(kTerms));
}

void ByteStrips::multiply(int rows, int64_t n0, simd::Floats lengths) const {
  using namespace simd;
  float row_steps[kLanes], row_lengths[kLanes];
  store(row_steps, round_rows(rows));
  store(row_lengths, lengths);
  gemm::multiply_strip(tiles_, set_, n0, rows, columns_);
  const Vectors products = products_;
  for (int64_t first = 0; first < columns_; first += kLanes) {
    const Floats steps = load(by_query_.row(kSteps) + first);
    const Floats residuals = load(by_query_.row(kResiduals) + first);
    for (int row = 0; row < rows; ++row) {
      float* place = products.row(row) + first;
      const Floats sums = mul(to_floats(as_ints(load(place))), steps);
      store(place, fma(sums, splat(row_steps[row]), mul(residuals, splat(row_lengths[row]))));
    }
  }
}

simd::Floats ByteStrips::round_rows(int rows) const {
  using namespace simd;
  const int64_t width = width_;
  const bool is_signed = set_.factors == gemm::Factors::kSigned;
  Partials peaks;
  unroll<kLanes>([&](int row) DISPATCH_LAMBDA { peaks[row] = splat(kSmallestPeak); });
  for (int row = 0; row < rows; ++row) {
    const float* values = values_.row(row);
    for (int64_t first = 0; first < width; first += kBytesAtOnce) {
      const auto size = [&](int at) DISPATCH_LAMBDA {
        return as_floats(
            bit_and(as_ints(load(values + first + at * kLanes)), splat_int(0x7FFFFFFF)));
      };
      peaks[row] = max(peaks[row], max(max(size(0), size(1)), max(size(2), size(3))));
    }
  }
  const Floats peak = max_of_each(peaks), lift = splat(is_signed ? 0 : 128);
  float inverses[kLanes];
  store(inverses, div(splat(kLargestCode), peak));
  for (int row = 0; row < rows; ++row) {
    const float* values = values_.row(row);
    const Floats inverse = splat(inverses[row]);
    uint8_t* codes = bytes_of(codes_.row(row));
    for (int64_t first = 0; first < width; first += kBytesAtOnce) {
      const auto code = [&](int at) DISPATCH_LAMBDA {
        return round_to_int(fma(load(values + first + at * kLanes), inverse, lift));
      };
      if (is_signed) {
        store_signed_bytes(codes + first, code(0), code(1), code(2), code(3));
      } else {
        store_codes<8>(codes + first, code(0), code(1), code(2), code(3));
      }
    }
  }
  return mul(peak, splat(1 / kLargestCode));
}

}  // namespace dispatch::search
