// Choosing the rows to score, in float64 with one rounding.
//
// Few rows need such a score. An estimator multiplies each row by the queries at unit length, in
// any way, and adds the most that this can be off. A row whose estimate passes a query's bar waits
// with others, and the most promising are scored first, which raises the bar for the rest. So the
// result does not depend on the estimator, the order of the rows, the batch or the threads.
#pragma once

#include <memory>

#include "encode.h"
#include "gemm/driver.h"
#include "search/filters.h"
#include "search/results.h"
#include "search/scan.h"

namespace dispatch::search {

// What all of a call's tasks work on.
struct Search {
  Rows table;
  const uint8_t* queries;
  Allowed allowed;
  RowBags exclude, candidates;
  Results& results;
};

// From a product p to a number above the row's true score, on the scale of the query's bar:
// (p * scale + slack) * the query's gain + shift. It is NaN or infinity if a sum overflowed.
struct RowTerms {
  simd::Floats scale, slack, shift;
  simd::Floats length{};

  DISPATCH_INLINE simd::Floats estimate(simd::Floats products, simd::Floats gains) const {
    return simd::fma(simd::fma(products, scale, slack), gains, shift);
  }
};

DISPATCH_INLINE simd::Mask passing(simd::Floats estimates, simd::Floats bars) {
  return simd::either(simd::less(bars, estimates), simd::is_either_nan(bars, estimates));
}

DISPATCH_INLINE bool any_passes(simd::Floats estimates, simd::Floats bars) {
  return simd::any(passing(estimates, bars));
}

// Calls body(lane, estimate) for those of the first `count` lanes that pass.
template <class Body>
DISPATCH_INLINE void each_passing(simd::Floats estimates, simd::Floats bars, int count, Body body) {
  using namespace simd;
  float each[kLanes];
  store(each, estimates);
  uint8_t flags[sizeof(uint32_t)] = {};  // Two bits for each lane.
  store_codes<2>(flags, as_ints(select(passing(estimates, bars), as_floats(splat_int(1)), zero())),
                 kLanes);
  for (uint32_t left = read<uint32_t>(flags) & ((uint64_t{1} << 2 * count) - 1); left;
       left &= left - 1) {
    body(__builtin_ctz(left) / 2, each[__builtin_ctz(left) / 2]);
  }
}

// Zeroed and aligned rows of floats.
class VectorBlock : public Vectors {
 public:
  VectorBlock(int64_t count, int64_t width);

 private:
  Scratch memory_;
};

// One thread's work on a block of queries.
class Ranking {
 public:
  Ranking(const Search& search, gemm::Span queries);

  // `squares` has one row's sum of squares in each lane, off by float32's rounding and `doubt`.
  RowTerms terms(simd::Floats squares, simd::Floats doubt = simd::zero()) const;
  // Until the next call, no row that is considered is below this one.
  void expect_rows_from(int64_t lowest);
  // The lanes are one query's estimates for `count` rows, or one row's for queries from `first` on.
  void consider_rows(int64_t query, const int64_t* rows, int count, simd::Floats estimates);
  void consider_queries(int64_t first, int64_t row, simd::Floats estimates);
  // Leaves no row waiting.
  void score_all();

  int64_t count() const { return queries_.count; }
  // These go on to the end of a panel, with zeros and with bars of infinity.
  Vectors units() const { return units_; }
  const float* gains() const { return limits_.row(0); }
  const float* bars() const { return limits_.row(1); }
  const float* totals() const { return limits_.row(2); }
  // Otherwise they only widen the estimates.
  bool needs_squares() const { return metric_ != Metric::kDot; }
  // So many equal rows leave no place for a later one that equals them.
  int64_t enough_copies() const { return results_.kept + most_excluded_; }

  // How many scores were of no use since the last call.
  int64_t take_wasted() { return std::exchange(wasted_, 0); }

 private:
  struct Query {
    double squares;
    Hit worst;
    float bar;
    int64_t waiting;
    RowSet excluded;
  };

  void wait(int64_t query, int64_t row, float estimate);
  void score_waiting(int64_t query);
  void offer(int64_t query, const int64_t* rows, int count);
  double score(int64_t query, const float* values) const;
  void set_bar(int64_t query);

  const Rows& table_;
  Results& results_;
  Metric metric_;
  Scan decode_;
  // The most that a float32 sum over a row is off: a share of its terms' sizes, and by underflow.
  float error_, underflow_;
  gemm::Span queries_;
  int64_t room_, most_excluded_ = 0, wasted_ = 0;
  std::unique_ptr<Hit[]> waiting_;  // `room_` for each query, with estimates for scores.
  VectorBlock units_, limits_, values_;
  std::vector<double> given_;
  std::vector<Query> states_;
  std::vector<int64_t> zero_queries_;  // Those for which every row ties.
};

}  // namespace dispatch::search
