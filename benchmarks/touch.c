// The limit of a memory-bound kernel: read one byte of each cache line that it needs.
#include <stdint.h>

enum { kLine = 64, kRowsAhead = 24, kBytesAhead = 4096 };

uint64_t touch_rows(const uint8_t* const* rows, int64_t count, int64_t row_bytes) {
  uint64_t sum = 0;
  for (int64_t position = -kRowsAhead; position < count; ++position) {
    if (position + kRowsAhead < count) {
      const uint8_t* later = rows[position + kRowsAhead];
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
