#include "search/ranking.h"

#include <algorithm>
#include <cmath>

#include "gemm/packing.h"

namespace dispatch::search {
namespace {

constexpr float kPassesAll = std::numeric_limits<float>::quiet_NaN();
// With a longer query, an estimate of a distance could overflow downwards.
constexpr double kLongestQuery = 1e18;
constexpr int kScoredTogether = 8;
constexpr int kSums = kCacheLine / sizeof(float);

// In one order on every ISA.
template <class A, class B, class Term>
double sum_of(const A* a, const B* b, int64_t dim, Term term) {
  double sums[kSums] = {};
  for (int64_t first = 0; first < dim; first += kSums) {
#pragma GCC unroll 1
    for (int at = 0; at < kSums; ++at) sums[at] += term(a[first + at], b[first + at]);
  }
  unroll<4>([&](auto level) DISPATCH_LAMBDA {
    constexpr int kHalf = kSums / 2 >> decltype(level)::value;
    for (int at = 0; at < kHalf; ++at) sums[at] += sums[at + kHalf];
  });
  return sums[0];
}

template <class A, class B>
double dot(const A* a, const B* b, int64_t dim) {
  return sum_of(a, b, dim, [](double x, double y) { return x * y; });
}

// The more rows wait, the fewer are scored, but the longer a bar lags. For a few queries a low bar
// also slows the estimator.
int64_t room_for(int64_t kept, int64_t queries) {
  return std::min<int64_t>(4 * kept + std::min<int64_t>(2 * queries, 64), 1 << 16);
}

// Moves the `count` highest to the front, or nearly so. It has no branch on a score, since half of
// those would be mispredicted.
void bring_forward(Hit* first, Hit* end, int64_t count) {
  const Hit* const goal = first + count;
  const int64_t close_enough = std::max<int64_t>(count / 8, 2);
  while (end - first > close_enough) {
    const float a = first->score, b = first[(end - first) / 2].score, c = end[-1].score;
    const float pivot = std::max(std::min(a, b), std::min(std::max(a, b), c));
    Hit* middle = first;
    for (Hit* next = first; next < end; ++next) {
      // By field: a load of a whole hit would wait for both of its stores to reach the cache.
      std::swap(next->row, middle->row);
      const float score = std::exchange(next->score, middle->score);
      middle->score = score;
      middle += score > pivot;
    }
    // The order only saves time, so ties and poor pivots end the search.
    if (middle == first) return;
    (middle < goal ? first : end) = middle;
  }
}

float rounded_down(double value) {
  const auto nearest = static_cast<float>(value);
  return nearest > value ? std::nextafter(nearest, -kInfinity) : nearest;
}

}  // namespace

VectorBlock::VectorBlock(int64_t count, int64_t width) {
  const int64_t row_bytes = gemm::padded_row(width * sizeof(float));
  data = static_cast<float*>(std::memset(memory_.take(count * row_bytes), 0, count * row_bytes));
  stride = row_bytes / sizeof(float);
}

Ranking::Ranking(const Search& search, gemm::Span queries)
    : table_(search.table),
      results_(search.results),
      metric_(results_.metric),
      decode_(scans_of(table_, true).decode),
      error_((table_.dim + 16) * 0x1p-23f),
      underflow_((table_.dim + 16) * 0x1p-126f),
      queries_(queries),
      room_(std::min(room_for(results_.kept, count()), table_.count)),
      waiting_(new Hit[room_ * count()]),
      units_(round_up(count(), count() > kQueriesToAPass ? gemm::kPanelColumns : kQueriesToAPass),
             table_.dim),
      limits_(3, count()),
      values_(kScoredTogether, table_.dim),
      given_(count() * round_up(table_.dim, kSums)),
      states_(count()) {
  const int64_t dim = table_.dim;
  std::fill_n(limits_.row(1), limits_.stride, kInfinity);
  for (int64_t query = 0; query < count(); ++query) {
    Query& state = states_[query];
    double* values = given_.data() + query * round_up(dim, kSums);
    float* unit = units_.row(query);
    std::memcpy(unit, search.queries + (queries.first + query) * dim * sizeof(float),
                dim * sizeof(float));
    std::copy_n(unit, dim, values);
    const double length = std::sqrt(state.squares = dot(values, values, dim));
    const double shrink = length > 0 ? 1 / length : 0;
    for (int64_t at = 0; at < dim; ++at) unit[at] = static_cast<float>(values[at] * shrink);
    limits_.row(2)[query] =
        static_cast<float>(sum_of(unit, unit, dim, [](double x, double) { return x; }));
    limits_.row(0)[query] = metric_ == Metric::kL2 ? static_cast<float>(2 * length) : 1;
    if (length == 0 && metric_ != Metric::kL2) zero_queries_.push_back(query);

    const Integers excluded = search.exclude[queries.first + query];
    most_excluded_ = std::max(most_excluded_, excluded.count);
    state.excluded = RowSet(excluded.count);
    for (int64_t at = 0; at < excluded.count; ++at) state.excluded.insert(excluded[at]);
    results_.offer(queries.first + query, nullptr, 0, state.worst);
    set_bar(query);
  }
}

RowTerms Ranking::terms(simd::Floats squares, simd::Floats doubt) const {
  using namespace simd;
  const Floats one = splat(1), error = splat(error_), lost = add(doubt, splat(underflow_));
  const Floats most = add(squares, lost), length = sqrt(most), slack = mul(error, length);
  if (metric_ == Metric::kDot) return {one, slack, zero(), length};
  if (metric_ == Metric::kL2) return {one, slack, fma(squares, sub(error, one), lost), length};
  // The length is off too, and by any share if the squares underflowed.
  const Floats scale = div(one, length), half = fma(slack, scale, div(lost, most));
  return {scale, add(half, half), zero(), length};
}

void Ranking::expect_rows_from(int64_t lowest) {
  for (const int64_t query : zero_queries_) {
    const int64_t last = states_[query].worst.row;
    limits_.row(1)[query] = last >= 0 && last < lowest ? kInfinity : kPassesAll;
  }
}

void Ranking::consider_rows(int64_t query, const int64_t* rows, int count, simd::Floats estimates) {
  each_passing(estimates, simd::splat(bars()[query]), count,
               [&](int at, float estimate) { wait(query, rows[at], estimate); });
}

void Ranking::consider_queries(int64_t first, int64_t row, simd::Floats estimates) {
  each_passing(estimates, simd::load(bars() + first), std::min<int64_t>(kLanes, count() - first),
               [&](int at, float estimate) { wait(first + at, row, estimate); });
}

void Ranking::score_all() {
  for (int64_t query = 0; query < count(); ++query) score_waiting(query);
}

void Ranking::wait(int64_t query, int64_t row, float estimate) {
  int64_t& waiting = states_[query].waiting;
  waiting_[query * room_ + waiting] = {std::isnan(estimate) ? kInfinity : estimate, row};
  if (++waiting == room_) score_waiting(query);
}

void Ranking::score_waiting(int64_t query) {
  Query& state = states_[query];
  Hit *const first = &waiting_[query * room_], *end = first + std::exchange(state.waiting, 0);
  if (most_excluded_) {
    for (const Hit* hit = first; hit < end; ++hit) state.excluded.fetch(hit->row);
    end = std::remove_if(first, end, [&](Hit hit) { return state.excluded.contains(hit.row); });
  }
  if (end - first > results_.kept) {
    results_.fetch(queries_.first + query);
    bring_forward(first, end, results_.kept);
  }
  for (const Hit *next = first, *fetched = first; next < end;) {
    for (int ahead = 0; fetched < end && ahead < kScoredTogether * (1 + (next == first));
         ++fetched) {
      if (fetched->score <= state.bar) continue;
      fetch_row(table_, fetched->row);
      ++ahead;
    }
    int64_t rows[kScoredTogether + 1];
    int count = 0;
    for (; next < end && count < kScoredTogether; ++next) {
      rows[count] = next->row;
      count += !(next->score <= state.bar);
    }
    if (count == 0) break;
    rows[count] = rows[count - 1];
    offer(query, rows, count);
  }
}

void Ranking::offer(int64_t query, const int64_t* rows, int count) {
  static_assert(kDecodedTogether == 2 && kScoredTogether <= kLanes);
  Partials unused;
  decode_(table_, {rows, count, 0}, values_, nullptr, &unused);
  Hit hits[kScoredTogether];
  for (int at = 0; at < count; ++at) {
    hits[at] = {static_cast<float>(score(query, values_.row(at))), rows[at]};
  }
  wasted_ += count - results_.offer(queries_.first + query, hits, count, states_[query].worst);
  set_bar(query);
}

double Ranking::score(int64_t query, const float* values) const {
  const int64_t dim = table_.dim;
  const double* given = given_.data() + query * round_up(dim, kSums);
  if (metric_ == Metric::kL2) {
    return -sum_of(given, values, dim, [](double x, double y) { return (x - y) * (x - y); });
  }
  const double product = dot(given, values, dim);
  if (metric_ == Metric::kDot || product == 0) return product;
  return product / std::sqrt(states_[query].squares * dot(values, values, dim));
}

// A row that ties with the worst hit passes, since it may be the lower one.
void Ranking::set_bar(int64_t query) {
  Query& state = states_[query];
  const double limit = std::nextafter(state.worst.score, -kInfinity);
  const double length = std::sqrt(state.squares);
  if (limit == -kInfinity || (metric_ == Metric::kL2 ? length >= kLongestQuery : length == 0)) {
    state.bar = kPassesAll;
  } else if (metric_ == Metric::kL2) {
    state.bar = rounded_down(limit + state.squares * (1 - error_));
  } else {
    state.bar = rounded_down(metric_ == Metric::kDot ? limit / length : limit);
  }
  limits_.row(1)[query] = state.bar;
}

}  // namespace dispatch::search
