#pragma once

#include <cstdint>

namespace dispatch {

struct alignas(16) Entry {
  uint64_t key;
  int64_t position;
};

// A stable sort by the low `bits` of the keys. Returns whichever array then holds the entries.
Entry* sort_entries(Entry* entries, Entry* spare, int64_t count, int bits);

}  // namespace dispatch
