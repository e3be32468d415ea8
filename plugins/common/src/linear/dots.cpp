// For a few rows on either side, where copying the other into panels would take longer than the
// product. The long side is read once, in place, and the short side is float32 in the cache.
#include "gemm/packing.h"
#include "linear/layer.h"
#include "rows/floats.h"
#include "rows/row_values.h"
#include "runtime/parallel.h"

namespace dispatch::gemm {
namespace {

constexpr int kMostShortRows = 4;
constexpr int64_t kLeastAhead = 4096;  // Bytes.

// For each of kLanes long rows, a vector whose lanes add up to its product with a short row.
using Partials = simd::Floats[kLanes];

// Up to kLanes rows of the table by `Count` short rows.
template <Storage S, int Count>
void dots(const Rows& table, Span rows, const Matrix& others, Partials* sums) {
  // Enough sums to hide a multiply-add's latency, and few enough to stay in registers.
  constexpr int kTogether = Count == 1 || (Count == 2 && !is_quantized(S)) ? 4 : 2;
  constexpr int64_t kPiece = kTogether * vector_bytes(S);
  const int64_t dim = table.dim, ahead = std::max(kTogether * table.stride, kLeastAhead);
  const uint8_t* const short_rows = others.data;
  const int64_t short_stride = others.row_stride;
  for (int first = 0; first < rows.count; first += kTogether) {
    RowValues<S> readers[kTogether];
    simd::Floats partials[kTogether][Count];
    unroll<kTogether>([&](int row) DISPATCH_LAMBDA {
      readers[row].start(table, std::min(rows.first + first + row, rows.end() - 1));
      unroll<Count>([&](int other) DISPATCH_LAMBDA { partials[row][other] = simd::zero(); });
    });
    // Memory is fastest when it is asked for in order, so later rows are fetched as one run.
    auto next = reinterpret_cast<uintptr_t>(table.values) + (rows.first + first) * table.stride;
    next += ahead;
    int64_t column = 0, offset = 0;
    const auto add = [&](int lanes) DISPATCH_LAMBDA {
      unroll<ceil_div(kPiece, kCacheLine)>(
          [&](int line) DISPATCH_LAMBDA { prefetch(next + line * kCacheLine); });
      simd::Floats values[kTogether];
      unroll<kTogether>([&](int row) DISPATCH_LAMBDA {
        values[row] =
            lanes == kLanes ? readers[row].whole(offset) : readers[row].last(offset, lanes);
      });
      unroll<Count>([&](int other) DISPATCH_LAMBDA {
        const simd::Floats factors = load_lanes(short_rows + other * short_stride, column, lanes);
        __asm__ volatile("" ::: "memory");  // Or GCC loads them again for each row.
        unroll<kTogether>([&](int row) DISPATCH_LAMBDA {
          partials[row][other] = simd::fma(values[row], factors, partials[row][other]);
        });
      });
      next += kPiece, column += kLanes, offset += vector_bytes(S);
    };
    while (column + kLanes <= dim) add(kLanes);
    if (column < dim) add(static_cast<int>(dim) & (kLanes - 1));
    unroll<kTogether * Count>([&](int at) DISPATCH_LAMBDA {
      sums[at % Count][first + at / Count] = partials[at / Count][at % Count];
    });
  }
}

// Calls use(short row, long rows, their sums) until all pairs are done.
template <class Use>
void each_sum(const Rows& table, Span rows, Matrix others, int64_t count, Use use) {
  using Dots = void (*)(const Rows&, Span, const Matrix&, Partials*);
  Dots by_count[kMostShortRows] = {};
  with_storage(table.storage, [&](auto constant) {
    unroll<kMostShortRows>([&](auto less) {
      by_count[less] = dots<decltype(constant)::value, decltype(less)::value + 1>;
    });
  });
  Partials partials[kMostShortRows] = {};
  for (int64_t row = rows.first; row < rows.end(); row += kLanes) {
    const Span some{row, std::min<int64_t>(kLanes, rows.end() - row)};
    for (int64_t first = 0; first < count; first += kMostShortRows) {
      const int64_t together = std::min<int64_t>(kMostShortRows, count - first);
      by_count[together - 1](table, some, others.from(first, 0), partials);
      for (int64_t at = 0; at < together; ++at)
        use(first + at, some, simd::sum_of_each(partials[at]));
    }
  }
}

// `x` is the short side, so the lanes hold adjacent results.
void along_table(const Layer& layer, const Rows& table, Span columns) {
  const Matrices of = layer.product.matrices(0);
  each_sum(table, columns, of.a, layer.product.m, [&](int64_t row, Span some, simd::Floats sums) {
    const int lanes = static_cast<int>(some.count);
    if (layer.bias) sums = simd::add(sums, load_lanes(layer.bias, some.first, lanes));
    store_lanes(reinterpret_cast<float*>(of.c + row * of.c_stride) + some.first, sums, lanes);
  });
  activate(layer.activation, of.c + columns.first * kSumBytes, of.c_stride, layer.product.m,
           columns.count);
}

// A float32 table is the short side, so the lanes hold a column of results.
void along_x(const Layer& layer, const Rows& table, Span rows) {
  const Matrices of = layer.product.matrices(0);
  Rows x = table;
  x.values = of.a.data, x.stride = of.a.row_stride, x.count = layer.product.m;
  const Matrix weights{table.values, table.stride, 4, 4};
  each_sum(x, rows, weights, table.count, [&](int64_t column, Span some, simd::Floats sums) {
    float results[kLanes];
    if (layer.bias) sums = simd::add(sums, simd::broadcast(layer.bias + column * kSumBytes));
    simd::store(results, sums);
    for (int64_t at = 0; at < some.count; ++at) {
      write(of.c + (some.first + at) * of.c_stride + column * kSumBytes, results[at]);
    }
  });
  activate(layer.activation, of.c + rows.first * of.c_stride, of.c_stride, rows.count, table.count);
}

}  // namespace

void multiply_by_dots(const Layer& layer, const Rows& table) {
  const int64_t m = layer.product.m, n = layer.product.n;
  if (m == 0 || n == 0) return;
  const bool is_x_long = m > n && table.storage == Storage::kF32;
  const Schedule schedule(layer.blocking.threads, (m + 1.0) * (n + 1.0) * (table.dim + 16.0) / 40);
  schedule.run_ranges(is_x_long ? m : n, kLanes, [&](int64_t first, int64_t last) {
    (is_x_long ? along_x : along_table)(layer, table, {first, last - first});
  });
}

}  // namespace dispatch::gemm
