#include "rows/table_format.h"
#include "search/pauses.h"
#include "search/sweep.h"

namespace dispatch::search {
namespace {

constexpr int64_t kTasksPerThread = 4;
// The most hits that a task's queries have, unless one query has more.
constexpr int64_t kMostHits = 1 << 18;
// A block of so many queries spends little of its time on reading the rows.
constexpr int64_t kFullBlock = 64, kManyKept = 128;

Metric metric_of(const std::string& name) {
  return name == "dot" ? Metric::kDot : name == "cosine" ? Metric::kCosine : Metric::kL2;
}

void check_finite(const uint8_t* values, int64_t count) {
  constexpr uint32_t kExponent = 0x7F800000;
  uint32_t highest = 0;
  for (int64_t at = 0; at < count; ++at) {
    highest = std::max(highest, read<uint32_t>(values + at * sizeof(float)) & kExponent);
  }
  if (highest == kExponent) throw InvalidInput{};
}

// A task is a block of queries with a range of rows, or one query with its candidates.
class Tasks {
 public:
  Tasks(const Search& search, const Tuning& tuning, int64_t queries, const Schedule& schedule)
      : search_(search), tuning_(tuning), queries_(queries), workers_(schedule.threads()) {
    if (search.candidates) return;
    const int64_t rows = search.table.count, kept = search.results.kept;
    const int64_t wanted = std::min(schedule.tasks(), kTasksPerThread * schedule.threads());
    // Each thread scores at least k rows of a range, so a short table is shared out by queries.
    // So is any, if the queries are many and their hits would be too many to share.
    const bool has_many_hits = kept >= kManyKept && queries >= kFullBlock * schedule.threads();
    const int64_t most_parts = has_many_hits ? 1 : std::max<int64_t>(1, rows / (64 + 8 * kept));
    block_ = std::min({tuning.block, std::max<int64_t>(1, kMostHits / kept),
                       ceil_div(queries, ceil_div(schedule.threads(), most_parts))});
    const int64_t blocks = ceil_div(queries, block_);
    block_ = ceil_div(queries, blocks);
    height_ = ceil_div(rows, std::min(most_parts, ceil_div(wanted, blocks)));
    parts_ = ceil_div(rows, height_);
  }

  // False if it stopped for a pause.
  bool work(int64_t number, const Pauses& pauses) {
    Worker& worker = workers_[number];
    bool is_due = false;
    while (!is_due && ((worker.itinerary && !worker.itinerary->is_done()) || assign(worker))) {
      worker.sweep->step(*worker.itinerary);
      is_due = pauses.is_due();
    }
    if (worker.sweep) worker.sweep->rest();
    return !is_due;
  }

 private:
  struct alignas(kCacheLine) Worker {
    std::optional<Sweep> sweep;
    std::optional<Itinerary> itinerary;
  };

  bool assign(Worker& worker) {
    const int64_t task = next_++, query = task / parts_ * block_, row = task % parts_ * height_;
    if (query >= queries_) return false;
    if (!worker.sweep || worker.sweep->first_query != query) {
      if (worker.sweep) worker.sweep->rest();
      worker.sweep.emplace(search_, tuning_, gemm::Span{query, std::min(block_, queries_ - query)});
    }
    const int64_t rows = search_.table.count;
    if (search_.candidates) {
      worker.itinerary.emplace(search_.candidates[query], rows);
    } else {
      worker.itinerary.emplace(gemm::Span{row, std::min(height_, rows - row)},
                               search_.results.kept);
    }
    return true;
  }

  const Search& search_;
  const Tuning& tuning_;
  int64_t queries_, block_ = 1, parts_ = 1, height_ = 0;
  std::atomic<int64_t> next_{0};
  std::vector<Worker> workers_;
};

class TopK : public Runner {
 public:
  explicit TopK(Value settings)
      : format_(settings),
        tuning_(settings, format_.storage()),
        metric_(metric_of(settings.at("metric").text())),
        threads_(settings.at("threads").integer()),
        excludes_(settings.at("excluding").integer()),
        is_shortlisted_(settings.at("shortlisted").integer()),
        takes_turns_(settings.at("takes_turns").integer()) {}

  void run(Call& call) const override {
    const Rows table = format_.rows_of_table(call["table"]);
    const Array given = call["queries"].array();
    const int64_t k = call["k"].integer(), ndim = given.ndim;
    require((ndim == 1 || ndim == 2) && given.shape[ndim - 1] == table.dim && k >= 0,
            "queries of the table's width");
    const int64_t count = ndim == 1 ? 1 : given.shape[0];
    const auto* queries = static_cast<const uint8_t*>(call["queries"].floats(count * table.dim));
    check_finite(queries, count * table.dim);

    const std::intptr_t shape[] = {count, k};
    const Array scores = call.result(Dtype::kFloat32, shape + 2 - ndim, ndim);
    const Array rows = call.result(Dtype::kInt64, shape + 2 - ndim, ndim);
    Results results(metric_, reinterpret_cast<float*>(scores.data),
                    reinterpret_cast<int64_t*>(rows.data), count, k, table.count);
    const Search search{
        table,
        queries,
        Allowed(call["allowed"], table.count),
        excludes_ ? RowBags(call["exclude"], count, table.count) : RowBags(),
        is_shortlisted_ ? RowBags(call["candidates"], count, table.count) : RowBags(),
        results};
    if (count == 0 || k == 0) return;

    Pauses pauses = takes_turns_ ? Pauses(call["wanted"], call["give_way"]) : Pauses();
    if (results.kept > 0) {
      const double reads = is_shortlisted_ ? 8.0 * search.candidates.total() + 400.0 * count
                                           : table.count * (count + 3.0);
      const Schedule schedule(threads_, reads * (table.dim + 16.0) / 100);
      Tasks tasks(search, tuning_, count, schedule);
      pauses.run(schedule, [&](int64_t worker) { return tasks.work(worker, pauses); });
    }
    std::atomic<int64_t> next{0};
    pauses.run(Schedule(threads_, 20.0 * count * k), [&](int64_t) {
      for (int64_t query; (query = next++) < count;) {
        results.finish(query);
        if (pauses.is_due()) return false;
      }
      return true;
    });
  }

 private:
  TableFormat format_;
  Tuning tuning_;
  Metric metric_;
  int threads_;
  bool excludes_, is_shortlisted_, takes_turns_;
};

[[maybe_unused]] const bool registered = register_runner<TopK>("top_k");

}  // namespace
}  // namespace dispatch::search
