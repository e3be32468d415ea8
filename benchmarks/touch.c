// The limit of a memory-bound kernel: read one byte of each cache line that it needs.
#include <stdint.h>

enum { kLine = 64, kRowsAhead = 24, kBytesAhead = 4096 };

uint64_t touch_rows(const uint8_t* table, int64_t row_bytes, const int64_t* indices,
                    int64_t count) {
  uint64_t sum = 0;
  for (int64_t position = 0; position < count; ++position) {
    const uint8_t* row = table + indices[position] * row_bytes;
    const uint8_t* later =
        position + kRowsAhead < count ? table + indices[position + kRowsAhead] * row_bytes : row;
    for (int64_t offset = 0; offset < row_bytes; offset += kLine) {
      __builtin_prefetch(later + offset);
      sum += row[offset];
    }
    __builtin_prefetch(later + row_bytes - 1);
    sum += row[row_bytes - 1];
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
