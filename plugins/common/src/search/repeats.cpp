#include "search/repeats.h"

#include <algorithm>

#include "search/scan.h"

namespace dispatch::search {
namespace {

constexpr int kAhead = 16, kVote = 8, kMostTrust = 256;

}  // namespace

int Repeats::drop_from(int64_t* numbers, int count) {
  int left = 0;
  for (int at = 0; at < count; ++at) {
    const int64_t row = numbers[at];
    fetch_row(table_, numbers[std::min(at + kAhead, count - 1)]);
    Slot& slot = slot_of(row);
    if (slot.copies && are_equal(row, slot.row)) {
      slot.trust = std::min(slot.trust + kVote, kMostTrust);
      if (row > slot.row && slot.copies == enough_) continue;
      slot.copies = row > slot.row ? slot.copies + 1 : 1;
      slot.row = row;
    } else if (--slot.trust < 0) {
      slot = {row, 1, 0};
    }
    numbers[left++] = row;
  }
  return left;
}

Repeats::Slot& Repeats::slot_of(int64_t row) {
  const uint8_t* values = table_.values + row * table_.stride;
  const int64_t bytes = value_bytes(table_.storage, table_.dim);
  const int size = static_cast<int>(std::min<int64_t>(bytes, 8));
  if (size == 0) return slots_[0];
  const uint64_t ends = read_up_to_8(values, size) + 3 * read_up_to_8(values + bytes - size, size);
  return slots_[ends * 0x9E3779B97F4A7C15 >> (64 - kSlotBits)];
}

bool Repeats::are_equal(int64_t one, int64_t other) const {
  const auto same = [&](const uint8_t* first, int64_t stride, int64_t bytes) {
    return bytes == 0 || std::memcmp(first + one * stride, first + other * stride, bytes) == 0;
  };
  return same(table_.values, table_.stride, value_bytes(table_.storage, table_.dim)) &&
         same(table_.params, table_.params_stride, param_bytes(table_.storage));
}

}  // namespace dispatch::search
