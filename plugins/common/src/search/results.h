// The call's two results. Until a query is finished they hold its best hits as a heap, worst first,
// which all threads share.
#pragma once

#include <limits>
#include <mutex>
#include <vector>

#include "runtime/basics.h"

namespace dispatch::search {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

enum class Metric { kDot, kCosine, kL2 };

// A higher score is better, so a distance is negated. An empty place has the row -1.
struct Hit {
  float score;
  int64_t row;
};

class Results {
 public:
  Results(Metric metric, float* scores, int64_t* rows, int64_t queries, int64_t k,
          int64_t table_rows);

  // Keeps those of the hits that are among the best, and says how many. `worst` gets the hit that
  // a row must then beat.
  int offer(int64_t query, const Hit* hits, int count, Hit& worst);
  // Before many offers.
  void fetch(int64_t query) const;
  // Puts the best first, and fills the places that are left.
  void finish(int64_t query);

  const Metric metric;
  const int64_t kept;  // The places that the table can fill.

 private:
  static constexpr int kLocks = 16;

  float* scores_;
  int64_t* rows_;
  int64_t k_;
  std::vector<int64_t> filled_;
  std::mutex locks_[kLocks];
};

}  // namespace dispatch::search
