// One query multiplies the codes of rows as they lie.
#include "search/code_bounds.h"
#include "search/estimator.h"

namespace dispatch::search {
namespace {

using namespace simd;

class CodeRows : public Estimator {
 public:
  CodeRows(const Rows& table, const CodeTiles& tiles, Ranking& ranking)
      : table_(table),
        tiles_(tiles),
        ranking_(ranking),
        bounds_(table, tiles, ranking, true),
        step_(kLanes * table.stride /
              ceil_div(value_bytes(table.storage, table.dim), sizeof(Ints))) {}

  void estimate(RowList rows) override {
    for (int at = 0; at < rows.count; at += kMostRows) {
      const RowList list = rows.part(at, kMostRows);
      compare(ranking_.needs_squares() ? list : in_range(list));
    }
  }

 private:
  // Their sums are read only when all are written, so that no load waits for a store.
  static constexpr int kMostRows = 256;

  static DISPATCH_INLINE RowGrids grids_of(const RowSums& sums) {
    return {Decoder<Storage::kF16>::one(reinterpret_cast<const uint8_t*>(sums.scales)),
            Decoder<Storage::kF16>::one(reinterpret_cast<const uint8_t*>(sums.biases))};
  }

  void multiply(RowList list, bool has_moments) {
    for (int at = 0; at < list.count; at += kLanes) {
      const RowList rows = list.part(at, kLanes);
      const Ahead ahead = list.ahead ? rows_ahead(table_, rows, kLanes, step_) : Ahead{};
      tiles_.rows[has_moments](table_, rows.numbers, bounds_.queries.factors.data,
                               sums_[at / kLanes], ahead);
    }
  }

  // The range of the codes alone rules out most rows. These are the others, which are now cached.
  RowList in_range(RowList list) {
    multiply(list, false);
    const Floats bar = splat(ranking_.bars()[0]);
    int count = 0;
    for (int at = 0; at < list.count; at += kLanes) {
      const RowSums& sums = sums_[at / kLanes];
      const Floats estimates = bounds_.by_range(0, grids_of(sums), sums.products);
      if (!any_passes(estimates, bar)) continue;
      each_passing(estimates, bar, list.part(at, kLanes).count,
                   [&](int lane, float) { left_[count++] = list.numbers[at + lane]; });
    }
    std::fill_n(left_ + count, kLanes, list.numbers[0]);
    return {left_, count, 0};
  }

  void compare(RowList list) {
    multiply(list, true);
    for (int at = 0; at < list.count; at += kLanes) {
      const RowSums& sums = sums_[at / kLanes];
      bounds_.compare<4>(list.part(at, kLanes), grids_of(sums), sums.moments[0], sums.moments[1],
                         [&](int64_t) DISPATCH_LAMBDA { return sums.products; });
    }
  }

  const Rows& table_;
  const CodeTiles& tiles_;
  Ranking& ranking_;
  const CodeBounds bounds_;
  const int64_t step_;
  RowSums sums_[kMostRows / kLanes];
  int64_t left_[kMostRows + kLanes];
};

}  // namespace

std::unique_ptr<Estimator> code_row_estimator(const Rows& table, const Tuning& tuning,
                                              Ranking& ranking) {
  return std::make_unique<CodeRows>(table, *tuning.code_tiles, ranking);
}

}  // namespace dispatch::search
