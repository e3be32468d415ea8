// The order in which a task takes its rows.
#pragma once

#include "gemm/driver.h"
#include "search/filters.h"

namespace dispatch::search {

class Itinerary {
 public:
  // In a table that is sorted with its best rows last, each row would beat all before it. So the
  // range is cut into segments, and the end of each comes first, in a scattered order.
  Itinerary(gemm::Span rows, int64_t kept);
  // Each row of the bag once.
  Itinerary(Integers bag, int64_t table_rows);

  int64_t size() const { return rows_.count; }
  bool is_done() const { return at_ == end_ && leg_ == 2 * segments_; }
  // No row of the next list is below this.
  int64_t lowest() const { return is_bag_ ? 0 : at_; }
  // The row to fetch so far past the last list.
  int64_t upcoming(int64_t ahead) const {
    return is_bag_ ? 0 : std::min(at_ + ahead, rows_.end() - 1);
  }
  // Lists up to `most` allowed rows, and says how many.
  int next(Allowed allowed, int64_t* numbers, int most);

 private:
  void advance();

  gemm::Span rows_;
  int64_t segments_ = 0, sample_ = 0, leg_ = 0, at_ = 0, end_ = 0;
  bool is_bag_ = false;
  Integers bag_;
  int64_t table_rows_ = 0;
  RowSet seen_;
};

}  // namespace dispatch::search
