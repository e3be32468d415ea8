// The estimators that decode rows to floats.
#include "search/estimator.h"
#include "search/strips.h"

namespace dispatch::search {
namespace {

// Rows are multiplied as they are read, and lie in the lanes of the estimates.
class FewQueries : public Estimator {
 public:
  FewQueries(const Rows& table, Ranking& ranking)
      : table_(table),
        ranking_(ranking),
        scans_(scans_of(table, ranking.needs_squares())),
        units_(round_up(ranking.count(), kQueriesToAPass), table.dim) {
    for (int64_t query = 0; query < ranking.count(); ++query) {
      std::copy_n(ranking.units().row(query), table.dim, units_.row(query));
      scans_.arrange(units_.row(query), table.dim);
    }
  }

  void estimate(RowList rows) override {
    for (int at = 0; at < rows.count; at += kLanes) {
      for (int64_t first = 0; first < ranking_.count(); first += kQueriesToAPass) {
        pass(rows.part(at, kLanes), first);
      }
    }
  }

 private:
  void pass(RowList list, int64_t first) {
    const int64_t count = std::min<int64_t>(kQueriesToAPass, ranking_.count() - first);
    (count == 1 ? scans_.one_query : scans_.four_queries)(table_, list, units_.from(first),
                                                          ranking_.totals() + first, sums_);
    const RowTerms terms = ranking_.terms(simd::sum_of_each(sums_[0]));
    for (int64_t query = first; query < first + count; ++query) {
      const simd::Floats estimates = terms.estimate(simd::sum_of_each(sums_[1 + query - first]),
                                                    simd::splat(ranking_.gains()[query]));
      if (unlikely(any_passes(estimates, simd::splat(ranking_.bars()[query])))) {
        ranking_.consider_rows(query, list.numbers, list.count, estimates);
      }
    }
  }

  const Rows& table_;
  Ranking& ranking_;
  Scans scans_;
  VectorBlock units_;
  Partials sums_[1 + kQueriesToAPass] = {};
};

// A strip of rows is decoded once for all the queries, which lie in the lanes of the estimates.
template <class Strips>
class ManyQueries : public Estimator {
 public:
  template <class... Tiles>
  ManyQueries(const Rows& table, const Tuning& tuning, Ranking& ranking, const Tiles&... tiles)
      : table_(table),
        tuning_(tuning),
        ranking_(ranking),
        decode_(scans_of(table, true).decode),
        values_(round_up(tuning.m0, kDecodedTogether), round_up(table.dim, kBytesAtOnce)),
        products_(tuning.m0, round_up(ranking.count(), kLanes)),
        strips_(ranking, table.dim, values_, products_, tiles...) {}

  void estimate(RowList rows) override {
    for (int at = 0; at < rows.count; at += tuning_.m0) pass(rows.part(at, tuning_.m0));
  }

 private:
  void pass(RowList list) {
    decode_(table_, list, values_, nullptr, &squares_);
    const RowTerms terms = ranking_.terms(simd::sum_of_each(squares_));
    strips_.multiply(list.count, tuning_.n0, terms.length);
    float scales[kLanes], slacks[kLanes], shifts[kLanes];
    simd::store(scales, terms.scale);
    simd::store(slacks, terms.slack);
    simd::store(shifts, terms.shift);
    const float *gains = ranking_.gains(), *bars = ranking_.bars();
    const int64_t count = ranking_.count();
    for (int at = 0; at < list.count; ++at) {
      const RowTerms row{simd::splat(scales[at]), simd::splat(slacks[at]), simd::splat(shifts[at])};
      const float* products = products_.row(at);
      for (int64_t first = 0; first < count; first += kLanes) {
        const simd::Floats estimates =
            row.estimate(simd::load(products + first), simd::load(gains + first));
        if (unlikely(any_passes(estimates, simd::load(bars + first)))) {
          ranking_.consider_queries(first, list.numbers[at], estimates);
        }
      }
    }
  }

  const Rows& table_;
  const Tuning& tuning_;
  Ranking& ranking_;
  Scan decode_;
  VectorBlock values_, products_;
  Strips strips_;
  Partials squares_ = {};
};

}  // namespace

std::unique_ptr<Estimator> float_estimator(const Rows& table, const Tuning& tuning,
                                           Ranking& ranking) {
  if (ranking.count() <= tuning.few) return std::make_unique<FewQueries>(table, ranking);
  return std::make_unique<ManyQueries<FloatStrips>>(table, tuning, ranking);
}

std::unique_ptr<Estimator> byte_estimator(const Rows& table, const Tuning& tuning,
                                          Ranking& ranking) {
  return std::make_unique<ManyQueries<ByteStrips>>(table, tuning, ranking, *tuning.byte_tiles);
}

}  // namespace dispatch::search
