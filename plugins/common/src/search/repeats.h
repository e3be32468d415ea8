// No estimate can tell equal rows apart, so each copy of one near the bar would be scored. This
// drops the copies that come after enough lower ones.
#pragma once

#include "rows/storage.h"

namespace dispatch::search {

class Repeats {
 public:
  Repeats(const Rows& table, int64_t enough) : table_(table), enough_(enough) {}

  // Returns how many rows are left, at the front.
  int drop_from(int64_t* numbers, int count);

 private:
  static constexpr int kSlotBits = 6;

  struct Slot {
    int64_t row;     // The highest that was counted.
    int64_t copies;  // Up to it.
    int trust;       // Rows that share a slot vote, so that a common one keeps it.
  };

  Slot& slot_of(int64_t row);
  bool are_equal(int64_t one, int64_t other) const;

  Rows table_;
  int64_t enough_;
  Slot slots_[1 << kSlotBits] = {};
};

}  // namespace dispatch::search
