// The limit of a memory-bound kernel: read one byte of each cache line that it needs.
#include <stdint.h>

enum { kLine = 64, kMostRowsAhead = 48, kBytesAhead = 4096 };

uint64_t touch_rows(const uint8_t* const* rows, int64_t count, int64_t row_bytes) {
  const int64_t fitting = 2 + kBytesAhead / row_bytes;
  const int64_t ahead = fitting < kMostRowsAhead ? fitting : kMostRowsAhead;
  uint64_t sum = 0;
  for (int64_t position = -ahead; position < count; ++position) {
    if (position + ahead < count) {
      const uint8_t* later = rows[position + ahead];
      for (int64_t offset = 0; offset < row_bytes; offset += kLine)
        __builtin_prefetch(later + offset);
      if (((uintptr_t)later | row_bytes) % kLine) __builtin_prefetch(later + row_bytes - 1);
    }
    if (position < 0) continue;
    for (int64_t offset = 0; offset < row_bytes; offset += kLine) sum += rows[position][offset];
    sum += rows[position][row_bytes - 1];
  }
  return sum;
}

uint64_t touch_bytes(const uint8_t* start, int64_t count) {
  uint64_t sum = 0;
  for (int64_t offset = 0; offset < count; offset += kLine) {
    __builtin_prefetch((const void*)((uintptr_t)start + offset + kBytesAhead));
    sum += start[offset];
  }
  return sum;
}
