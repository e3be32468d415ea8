#include "search/results.h"

#include <algorithm>
#include <cmath>

#include "rows/floats.h"

namespace dispatch::search {
namespace {

constexpr Hit kEmpty{-kInfinity, -1};

constexpr auto beats = [](const Hit& a, const Hit& b) {
  return unlikely(a.score == b.score) ? a.row < b.row : a.score > b.score;
};

struct Heap {
  float* scores;
  int64_t* rows;
  int64_t size;

  Hit operator[](int64_t place) const { return {scores[place], rows[place]}; }
  void put(int64_t place, Hit hit) const { scores[place] = hit.score, rows[place] = hit.row; }
  void sink(int64_t place, Hit hit) const {
    for (int64_t child; (child = 2 * place + 1) < size; place = child) {
      if (child + 1 < size) child += beats((*this)[child], (*this)[child + 1]);
      if (!beats(hit, (*this)[child])) break;
      put(place, (*this)[child]);
    }
    put(place, hit);
  }
};

}  // namespace

Results::Results(Metric metric, float* scores, int64_t* rows, int64_t queries, int64_t k,
                 int64_t table_rows)
    : metric(metric),
      kept(std::min(k, table_rows)),
      scores_(scores),
      rows_(rows),
      k_(k),
      filled_(k ? queries : 0) {}

int Results::offer(int64_t query, const Hit* hits, int count, Hit& worst) {
  const Heap heap{scores_ + query * k_, rows_ + query * k_, kept};
  const std::lock_guard held(locks_[query % kLocks]);
  int64_t& filled = filled_[query];
  int taken = 0;
  for (const Hit* hit = hits; hit < hits + count; ++hit) {
    if (filled == kept ? !beats(*hit, heap[0]) : std::isnan(hit->score)) continue;
    ++taken;
    if (filled == kept) {
      heap.sink(0, *hit);
    } else {
      // From the back, so that each place joins two heaps that are complete.
      heap.sink(kept - ++filled, *hit);
    }
  }
  worst = filled == kept ? heap[0] : kEmpty;
  return taken;
}

void Results::fetch(int64_t query) const {
  prefetch_bytes(scores_ + query * k_, kept * sizeof(float));
  prefetch_bytes(rows_ + query * k_, kept * sizeof(int64_t));
}

void Results::finish(int64_t query) {
  const Heap heap{scores_ + query * k_, rows_ + query * k_, kept};
  std::vector<Hit> hits(filled_[query]);
  for (int64_t at = 0; at < filled_[query]; ++at) hits[at] = heap[kept - 1 - at];
  std::sort(hits.begin(), hits.end(), beats);
  const float sign = metric == Metric::kL2 ? -1 : 1;
  for (int64_t place = 0; place < k_; ++place) {
    const Hit hit = place < filled_[query] ? hits[place] : kEmpty;
    heap.put(place, {sign * hit.score, hit.row});
  }
}

}  // namespace dispatch::search
