#include "bags/wide_rows.h"

#include "rows/floats.h"

namespace dispatch {
namespace {

// Adds the rows of `Count` positions, and fetches as many from a group further on. A weight of 1
// leaves a sum exact, so one loop serves both reductions.
template <Storage S, int Count>
void add_rows(const Rows& table, const Bags& bags, int64_t first, float* sums) {
  constexpr int kValueBytes = bits_of(S) / 8, kLineValues = kCacheLine / kValueBytes;
  const int64_t dim = table.dim;
  const auto* const given_weights = static_cast<const uint8_t*>(bags.weights);
  const uint8_t* rows[Count];
  uintptr_t later[Count];
  simd::Floats weights[Count];
  unroll<Count>([&](int row) DISPATCH_LAMBDA {
    const int64_t at = first + row, index = bags.indices[at];
    if (unlikely(index < 0 || index >= table.count)) throw InvalidInput{};
    rows[row] = table.values + index * table.stride;
    const uint64_t unchecked =
        bags.indices[std::min(at + kWideRowsTogether, bags.indices.count - 1)];
    later[row] = reinterpret_cast<uintptr_t>(table.values) + unchecked * table.stride;
    weights[row] =
        given_weights ? simd::broadcast(given_weights + at * sizeof(float)) : simd::splat(1);
  });
  const auto fetch = [&](int64_t offset) DISPATCH_LAMBDA {
    unroll<Count>([&](int row) DISPATCH_LAMBDA { prefetch(later[row] + offset); });
  };
  const auto add = [&](int64_t column, int lanes) DISPATCH_LAMBDA {
    simd::Floats sum = load_lanes(sums, column, lanes);
    unroll<Count>([&](int row) DISPATCH_LAMBDA {
      sum = simd::fma(load_lanes<S>(rows[row], column, lanes), weights[row], sum);
    });
    store_lanes(sums + column, sum, lanes);
  };
  int64_t column = 0;
  for (; column + kLineValues <= dim; column += kLineValues) {
    fetch(column * kValueBytes);
    unroll<kLineValues / kLanes>([&](int at)
                                     DISPATCH_LAMBDA { add(column + at * kLanes, kLanes); });
  }
  if (column < dim) fetch(column * kValueBytes);
  fetch(dim * kValueBytes - 1);
  for_vectors(dim - column,
              [&](int64_t at, int lanes) DISPATCH_LAMBDA { add(column + at, lanes); });
}

template <Storage S, int Count = kWideRowsTogether>
void add_bag(const Rows& rows, const Bags& bags, int64_t at, int64_t end, float* sums) {
  for (; at + Count <= end; at += Count) add_rows<S, Count>(rows, bags, at, sums);
  if constexpr (Count > 1) add_bag<S, Count / 2>(rows, bags, at, end, sums);
}

}  // namespace

void sum_wide_rows(const Rows& rows, const Bags& bags, const Pooling& pooling, Edges edges,
                   Output<float> out) {
  with_float_storage(rows.storage, [&](auto storage) {
    for (const int64_t* edge = edges.first; edge != edges.last; ++edge) {
      float* const sums = out.row(edge - edges.first);
      std::memset(sums, 0, rows.dim * sizeof(float));
      add_bag<storage()>(rows, bags, edge[0], edge[1], sums);
      if (pooling.mode != Mode::kMean || edge[1] - edge[0] < 2) continue;
      const simd::Floats count = simd::splat(static_cast<float>(edge[1] - edge[0]));
      for_vectors(rows.dim, [&](int64_t at, int lanes) DISPATCH_LAMBDA {
        store_lanes(sums + at, simd::div(load_lanes(sums, at, lanes), count), lanes);
      });
    }
  });
}

}  // namespace dispatch
