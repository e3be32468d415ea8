// Which rows a search may return.
#pragma once

#include <vector>

#include "runtime/binding.h"

namespace dispatch::search {

// One byte for each row, or null to allow all.
struct Allowed {
  Allowed(Value given, int64_t rows);

  bool operator()(int64_t row) const { return !flags || flags[row * stride]; }

  const uint8_t* flags = nullptr;
  int64_t stride = 0;
};

// A bag of rows for each query, or none. All is checked at first, and what leads to a read again.
class RowBags {
 public:
  RowBags() = default;
  RowBags(Value jagged, int64_t queries, int64_t table_rows);

  explicit operator bool() const { return offsets_.count > 0; }
  int64_t total() const { return rows_.count; }
  Integers operator[](int64_t query) const;

 private:
  Integers rows_, offsets_;
};

DISPATCH_INLINE int64_t checked_row(int64_t row, int64_t table_rows) {
  if (unlikely(row < 0 || row >= table_rows)) throw InvalidInput{};
  return row;
}

class RowSet {
 public:
  explicit RowSet(int64_t capacity = 0);

  // False if it was there.
  bool insert(int64_t row) { return std::exchange(slots_[slot_of(row)], row) != row; }
  bool contains(int64_t row) const { return !slots_.empty() && slots_[slot_of(row)] == row; }
  void fetch(int64_t row) const {
    prefetch(reinterpret_cast<uintptr_t>(slots_.data()) + home_of(row) * sizeof(int64_t));
  }

 private:
  static constexpr int64_t kFree = -1;

  size_t home_of(uint64_t row) const { return row * 0x9E3779B97F4A7C15 >> shift_; }
  size_t slot_of(int64_t row) const {
    size_t slot = home_of(row);
    while (slots_[slot] != kFree && slots_[slot] != row) slot = (slot + 1) & (slots_.size() - 1);
    return slot;
  }

  int shift_;
  std::vector<int64_t> slots_;
};

}  // namespace dispatch::search
