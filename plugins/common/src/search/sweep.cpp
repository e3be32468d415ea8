#include "search/sweep.h"

#include "code_products.h"

namespace dispatch::search {
namespace {

// A list has whole strips and panels of any size, and about so many multiply-adds at most.
constexpr int64_t kListStep = 96, kMostListed = 8 * kListStep, kMostToAList = 1 << 27;
constexpr int kMostAhead = 64;
constexpr int64_t kWidestAsBytes = 1 << 14;  // Their sums fit int32.
// With fewer rows, rounding the queries costs more than it saves.
constexpr int64_t kLeastRowsAsCodes = 256, kLeastRowsAsBytes = 4096;
// A quick estimator saves the time of one scoring in so many estimates.
constexpr int64_t kEstimatesToAScoring = 24;
constexpr int64_t kFirstBan = 4096;
// Repeats are looked for while one row in so many is scored in vain, or dropped.
constexpr int64_t kSuspectShare = 32;

// Null if the CPU has none that are much faster than those for floats.
const gemm::TileSet* fast_byte_tiles(bool has_dot_product) {
  const gemm::TileSet& set = gemm::int8_tiles(has_dot_product);
  if (set.factors != gemm::Factors::kWidened) return &set;
  if constexpr (kHasSevenBitTiles) return &gemm::seven_bit_tiles();
  return nullptr;
}

}  // namespace

Tuning::Tuning(Value settings, Storage storage)
    : block(settings.at("block").integer()),
      few(settings.at("few").integer()),
      m0(settings.at("m0").integer()),
      n0(settings.at("n0").integer()),
      prefetch(settings.at("prefetch").integer()) {
  require(block > 0 && few >= kQueriesToAPass && prefetch >= 0 && prefetch <= kMostAhead,
          "a search's configuration");
  require(m0 >= 1 && m0 <= std::min(kLanes, kFloatProductRows[0]) && n0 >= kLanes &&
              n0 <= gemm::float32_tiles().widest(m0),
          "a known tile");
  const int64_t dim = settings.at("dim").integer();
  if (dim == 0 || dim > kWidestAsBytes) return;
  const bool has_dot_product = settings.at("dot_product").integer();
  if (settings.at("bytes").integer()) byte_tiles = fast_byte_tiles(has_dot_product);
  if (byte_tiles)
    require(m0 <= kInt8ProductRows[0] && n0 <= byte_tiles->widest(m0), "a known tile");
  if (settings.at("codes").integer() && is_quantized(storage))
    code_tiles = search::code_tiles(bits_of(storage), has_dot_product);
}

Sweep::Sweep(const Search& search, const Tuning& tuning, gemm::Span queries)
    : first_query(queries.first),
      search_(search),
      tuning_(tuning),
      ranking_(search, queries),
      most_listed_(static_cast<int>(std::min(
          kMostListed,
          round_up(ceil_div(kMostToAList, queries.count * (search.table.dim + 1)), kListStep)))),
      most_credit_(queries.count * (4 * search.results.kept + 512)),
      credit_(most_credit_),
      next_ban_(kFirstBan) {}

void Sweep::step(Itinerary& itinerary) {
  int64_t numbers[kMostListed + kPanelRows + kMostAhead];
  ranking_.expect_rows_from(itinerary.lowest());
  const int listed = itinerary.next(search_.allowed, numbers, most_listed_);
  if (suspects_repeats_ && !repeats_) repeats_.emplace(search_.table, ranking_.enough_copies());
  const int count = suspects_repeats_ ? repeats_->drop_from(numbers, listed) : listed;
  if (count == 0) return;
  for (int at = 0; at < kPanelRows + tuning_.prefetch; ++at) {
    numbers[count + at] = itinerary.upcoming(at);
  }
  for (int at = 0; search_.candidates && at < std::min<int64_t>(count, tuning_.prefetch); ++at) {
    fetch_row(search_.table, numbers[at]);
  }
  const Maker quick = ban_ > 0 ? nullptr : quick_maker(itinerary.size());
  std::unique_ptr<Estimator>& estimator = quick ? quick_ : fine_;
  if (!estimator) estimator = (quick ? quick : float_estimator)(search_.table, tuning_, ranking_);
  estimator->estimate({numbers, count, tuning_.prefetch});
  const int64_t wasted = ranking_.take_wasted();
  suspects_repeats_ = kSuspectShare * (wasted + listed - count) >= most_listed_;
  if (quick) {
    account(count, wasted);
  } else {
    ban_ -= count;
  }
}

void Sweep::rest() {
  ranking_.score_all();
  repeats_.reset();
}

Sweep::Maker Sweep::quick_maker(int64_t rows) const {
  const int bits = bits_of(search_.table.storage);
  // Only smaller codes give a row's length exactly.
  if (tuning_.code_tiles && (bits < 8 || !ranking_.needs_squares()) && rows >= kLeastRowsAsCodes) {
    const bool by_rows = ranking_.count() == 1 && suits_row_tile(search_.table.dim, bits);
    return by_rows ? code_row_estimator : code_panel_estimator;
  }
  const bool bytes_pay = ranking_.count() > tuning_.few && rows >= kLeastRowsAsBytes;
  return tuning_.byte_tiles && bytes_pay ? byte_estimator : nullptr;
}

// Quick estimates are loose, so more rows pass and are scored. They are used while that costs less
// than they save, and otherwise tried again ever less often.
void Sweep::account(int rows, int64_t wasted) {
  credit_ += rows * ranking_.count() / kEstimatesToAScoring - wasted;
  credit_ = std::min(credit_, most_credit_);
  if (credit_ >= 0) return;
  ban_ = std::exchange(next_ban_, 2 * next_ban_);
  credit_ = most_credit_ / 4;
}

}  // namespace dispatch::search
