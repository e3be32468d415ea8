// The limit of a memory-bound kernel: read one byte of each cache line that it needs.
#include <stdint.h>

enum { kLine = 64 };

// With `lines` a constant, the inner loops unroll as a kernel's do.
static inline __attribute__((always_inline)) uint64_t touch_lines(const uint8_t* const* rows,
                                                                  int64_t count, int64_t last_byte,
                                                                  int64_t lines, int64_t ahead) {
  uint64_t sum = 0;
  for (int64_t position = -ahead; position < count; ++position) {
    if (position + ahead < count) {
      const uint8_t* later = rows[position + ahead];
#pragma GCC unroll 8
      for (int64_t line = 0; line < lines; ++line) __builtin_prefetch(later + line * kLine);
      if (((uintptr_t)later | (last_byte + 1)) % kLine) __builtin_prefetch(later + last_byte);
    }
    if (position < 0) continue;
#pragma GCC unroll 8
    for (int64_t line = 0; line < lines; ++line) sum += rows[position][line * kLine];
    sum += rows[position][last_byte];
  }
  return sum;
}

uint64_t touch_rows(const uint8_t* const* rows, int64_t count, int64_t row_bytes, int64_t ahead) {
  const int64_t lines = (row_bytes + kLine - 1) / kLine;
#define WITH(constant) \
  if (lines == constant) return touch_lines(rows, count, row_bytes - 1, constant, ahead);
  WITH(1)
  WITH(2)
  WITH(3) WITH(4) WITH(7) WITH(8) return touch_lines(rows, count, row_bytes - 1, lines, ahead);
}

uint64_t touch_bytes(const uint8_t* start, int64_t count, int64_t ahead) {
  uint64_t sum = 0;
  for (int64_t offset = 0; offset < count; offset += kLine) {
    __builtin_prefetch((const void*)((uintptr_t)start + offset + ahead));
    sum += start[offset];
  }
  return sum;
}
