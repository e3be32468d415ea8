#include "search/scan.h"

#include "rows/row_values.h"

namespace dispatch::search {
namespace {

// Whether single vectors can be decoded with their lanes in another order, which may be cheaper.
template <Storage S>
constexpr bool kHasOwnOrder = simd::Decoder<S>::kRun == 1 && bits_of(S) < 8;

template <Storage S>
void arrange([[maybe_unused]] float* query, [[maybe_unused]] int64_t dim) {
  if constexpr (kHasOwnOrder<S>) {
    float lanes[kLanes], values[kLanes];
    simd::store(lanes, simd::Decoder<S>::in_lane_order(simd::to_floats(simd::lane_numbers())));
    for (; dim >= kLanes; dim -= kLanes, query += kLanes) {
      std::copy_n(query, kLanes, values);
      for (int at = 0; at < kLanes; ++at) query[static_cast<int>(lanes[at])] = values[at];
    }
  }
}

// With `AsCodes`, a row's scale and bias are applied once, to its sums, and not to each value.
template <Storage S, bool AsCodes>
class RowReader : public RowValues<S, AsCodes> {
 public:
  DISPATCH_INLINE simd::Floats whole(int64_t offset, bool in_any_order) const {
    if (!in_any_order || !kHasOwnOrder<S>) return Values::whole(offset);
    simd::Floats stored = simd::zero();
    simd::Decoder<S>::run(this->values_ + offset,
                          [&](auto, simd::Floats run) DISPATCH_LAMBDA { stored = run; });
    return this->value(stored);
  }

  DISPATCH_INLINE simd::Floats products(simd::Floats sums, float query_total) const {
    if (!AsCodes) return sums;
    return simd::fma(sums, scale_, simd::mul(bias_, simd::splat(query_total / kLanes)));
  }

  // For codes, it is above the squares of the sizes of a value's two terms together.
  DISPATCH_INLINE simd::Floats squares(simd::Floats sums, int64_t dim) const {
    if (!AsCodes) return sums;
    const simd::Floats span = simd::mul(scale_, simd::splat(uint64_t{1} << bits_of(S)));
    return simd::mul(simd::fma(span, span, simd::mul(bias_, bias_)),
                     simd::splat(2.0f * dim / kLanes));
  }

 private:
  using Values = RowValues<S, AsCodes>;
  using Values::bias_;
  using Values::scale_;
};

template <Cache To>
__attribute__((noinline)) void fetch_apart(const Rows& table, const int64_t* numbers, int count,
                                           int64_t bytes) {
  for (int row = 0; row < count; ++row) {
    prefetch_bytes<To>(table.values + numbers[row] * table.stride, std::min(bytes, kLongestBurst));
  }
}

// Fetches `Count` later rows while as many are read. Memory is fastest when it is asked for in
// order, so adjacent rows are fetched as one run, a piece with each vector.
template <Storage S, int Count, Cache To>
class Fetcher {
 public:
  DISPATCH_INLINE Fetcher(const Rows& table, const int64_t* numbers)
      : next_(reinterpret_cast<uintptr_t>(table.values + numbers[0] * table.stride)) {
    const int64_t bytes = value_bytes(S, table.dim);
    const int64_t spare = (numbers[Count - 1] - numbers[0] + 1) * table.stride - Count * bytes;
    if constexpr (kLeavesRuns) {
      if (unlikely(numbers[1] != numbers[0] + 1 || spare < 0 || spare > kCacheLine))
        fetch_apart<To>(table, numbers + 1, 1, bytes);
    } else if (unlikely(spare < 0 || spare > kCacheLine)) {
      fetch_apart<To>(table, numbers, Count, bytes);
      step_ = 0;
    } else {
      prefetch<To>(next_ + Count * table.stride - 1);
    }
  }

  DISPATCH_INLINE void advance() {
    unroll<kLeavesRuns ? 0 : ceil_div(kPiece, kCacheLine)>(
        [&](int line) DISPATCH_LAMBDA { prefetch<To>(next_ + line * kCacheLine); });
    next_ += step_;
  }

 private:
  static constexpr int64_t kPiece = Count * vector_bytes(S);
  // A Zen 4 follows a single stream faster by itself.
  static constexpr bool kLeavesRuns = Count == 1 && To == Cache::kSecond;

  uintptr_t next_;
  int64_t step_ = kPiece;
};

// Enough sums to hide a multiply-add's latency, and few enough to stay in registers.
constexpr int rows_together(Storage storage, int queries, bool holds_params, Cache cache) {
  if (queries == 0) return kDecodedTogether;
  // Bound by memory, where more streams are slower: two are best on a Zen 5, and one on a Zen 3
  // and on a Zen 4, which fetches to the second level.
  if (queries == 1 && storage == Storage::kF32) return kLanes > 8 && cache == Cache::kFirst ? 2 : 1;
  return queries == 1 || (kLanes > 8 && !holds_params) ? kMostTogether : 2;
}

template <Storage S, int Queries, bool AsCodes = false, Cache To = Cache::kFirst>
void scan(const Rows& table, RowList rows, Vectors vectors, const float* totals, Partials* sums) {
  constexpr int kRows = rows_together(S, Queries, is_quantized(S) && !AsCodes, To);
  const int64_t dim = table.dim, whole = dim / kLanes * kLanes;
  for (int at = 0; at < rows.count; at += kRows) {
    RowReader<S, AsCodes> readers[kRows];
    Fetcher<S, kRows, To> fetcher(table, rows.numbers + at + rows.ahead);
    simd::Floats partials[kRows][1 + Queries];
    unroll<kRows>([&](int row) DISPATCH_LAMBDA {
      readers[row].start(table, rows.numbers[at + row]);
      unroll<1 + Queries>([&](int sum) DISPATCH_LAMBDA { partials[row][sum] = simd::zero(); });
    });
    const auto add = [&](int64_t column, auto read_vector) DISPATCH_LAMBDA {
      fetcher.advance();
      simd::Floats values[kRows];
      unroll<kRows>([&](int row) DISPATCH_LAMBDA {
        values[row] = read_vector(readers[row]);
        if (!AsCodes) partials[row][0] = simd::fma(values[row], values[row], partials[row][0]);
        if (Queries == 0) simd::store(vectors.row(at + row) + column, values[row]);
      });
      if constexpr (Queries > 0) {
        unroll<Queries>([&](int query) DISPATCH_LAMBDA {
          const simd::Floats factors = simd::load(vectors.row(query) + column);
          __asm__ volatile("" ::: "memory");  // Or GCC loads them again for each row.
          unroll<kRows>([&](int row) DISPATCH_LAMBDA {
            partials[row][1 + query] = simd::fma(values[row], factors, partials[row][1 + query]);
          });
        });
      }
    };
    int64_t offset = 0;
    for (int64_t column = 0; column < whole; column += kLanes, offset += vector_bytes(S)) {
      add(column,
          [&](const auto& reader) DISPATCH_LAMBDA { return reader.whole(offset, Queries > 0); });
    }
    if (const int lanes = static_cast<int>(dim) & (kLanes - 1)) {
      add(whole, [&](const auto& reader) DISPATCH_LAMBDA { return reader.last(offset, lanes); });
    }
    unroll<kRows * (1 + Queries)>([&](int place) DISPATCH_LAMBDA {
      const int row = place % kRows, sum = place / kRows;
      sums[sum][at + row] = sum == 0 ? readers[row].squares(partials[row][0], dim)
                                     : readers[row].products(partials[row][sum], totals[sum - 1]);
    });
  }
}

}  // namespace

Scans scans_of(const Rows& table, bool needs_squares) {
  Scans found{};
  with_storage(table.storage, [&](auto constant) {
    constexpr Storage S = decltype(constant)::value;
    with_cache(table.cache, [&](auto to) {
      constexpr Cache kTo = is_quantized(S) ? Cache::kFirst : to();
      found = {scan<S, 0, false, kTo>, scan<S, 1, false, kTo>, scan<S, kQueriesToAPass, false, kTo>,
               arrange<S>};
    });
    if constexpr (is_quantized(S)) {
      if (needs_squares) return;
      found.one_query = scan<S, 1, true>;
      found.four_queries = scan<S, kQueriesToAPass, true>;
    }
  });
  return found;
}

}  // namespace dispatch::search
