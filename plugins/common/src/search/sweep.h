// Passing a table's rows by a block of queries, a list at a time.
#pragma once

#include <optional>

#include "search/estimator.h"
#include "search/itinerary.h"
#include "search/repeats.h"

namespace dispatch::search {

class Sweep {
 public:
  Sweep(const Search& search, const Tuning& tuning, gemm::Span queries);

  // Takes the itinerary's next list, which is short enough to be quick.
  void step(Itinerary& itinerary);
  // Brings the results up to date, and relies no longer on any row that it has read.
  void rest();

  const int64_t first_query;

 private:
  using Maker = decltype(&float_estimator);

  Maker quick_maker(int64_t rows) const;
  void account(int rows, int64_t wasted);

  const Search& search_;
  const Tuning& tuning_;
  Ranking ranking_;
  int most_listed_;
  std::unique_ptr<Estimator> fine_, quick_;
  // In scorings: what the quick estimator has saved, less those that it has wasted.
  int64_t most_credit_, credit_;
  // In rows: how long it is still left alone, and how long it will be next time.
  int64_t ban_ = 0, next_ban_;
  std::optional<Repeats> repeats_;
  bool suspects_repeats_ = false;
};

}  // namespace dispatch::search
