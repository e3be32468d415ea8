// Small helpers for all native code.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "manifest.h"

#define DISPATCH_INLINE inline __attribute__((always_inline))
#define DISPATCH_LAMBDA __attribute__((always_inline))

namespace dispatch {

using std::int32_t;
using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

constexpr int64_t kCacheLine = 64;

constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }
constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

DISPATCH_INLINE bool unlikely(bool condition) { return __builtin_expect(condition, 0); }

// The caller's arrays may be unaligned.
template <class T>
DISPATCH_INLINE T read(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <class T>
DISPATCH_INLINE void write(void* target, T value) {
  std::memcpy(target, &value, sizeof value);
}

// Hides from the compiler where a value came from.
template <class T>
DISPATCH_INLINE T opaque(T value) {
  __asm__("" : "+r"(value));
  return value;
}

// Cannot be read again, so the value that is checked is the value that is used even while another
// thread rewrites the array.
template <class T>
DISPATCH_INLINE int64_t read_once(const void* array, int64_t position) {
  return opaque<int64_t>(read<T>(static_cast<const uint8_t*>(array) + position * sizeof(T)));
}

// The first `count` bytes, 1 to 8, touching no others.
DISPATCH_INLINE uint64_t read_up_to_8(const uint8_t* source, int count) {
  if (count >= 4) {
    return read<uint32_t>(source) | uint64_t{read<uint32_t>(source + count - 4)} << 8 * (count - 4);
  }
  if (count >= 2) return read<uint16_t>(source) | uint32_t{source[count - 1]} << 8 * (count - 1);
  return source[0];
}

// memcpy for fewer bytes than a vector of floats has, without the call.
DISPATCH_INLINE void copy_short(void* target, const void* source, unsigned count) {
  auto* to = static_cast<uint8_t*>(target);
  // GCC cannot tell which branches a small source never takes, and would warn about them.
  const auto* from = opaque(static_cast<const uint8_t*>(source));
  const auto both_ends = [&](unsigned size) DISPATCH_LAMBDA {
    std::memcpy(to, from, size);
    std::memcpy(to + count - size, from + count - size, size);
  };
  if (kLanes > 8 && count >= 32) return both_ends(32);
  if (count >= 16) return both_ends(16);
  if (count >= 8) return both_ends(8);
  if (count >= 4) return both_ends(4);
  if (count >= 2) return both_ends(2);
  if (count == 1) *to = *from;
}

// The first `bytes` of a value, which is at most a vector of floats.
template <class T>
DISPATCH_INLINE void write_first(void* target, T value, unsigned bytes) {
  if (bytes == sizeof value) return write(target, value);
  uint8_t spilled[sizeof value];
  write(spilled, value);
  copy_short(target, spilled, bytes);
}

// The low `count` bits, 1 to 64, and zeros to the end of their last byte.
DISPATCH_INLINE void write_bits(void* target, uint64_t bits, int count) {
  bits &= ~uint64_t{0} >> (64 - count);
  const int bytes = (count + 7) / 8;
  if (__builtin_constant_p(bytes)) {
    std::memcpy(target, &bits, bytes);
  } else {
    copy_short(target, &bits, bytes);
  }
}

// Where a prefetch puts its line. Some cores keep more requests in flight for the second level.
enum class Cache { kFirst, kSecond };

// For tests. It is written only once, so threads share its cache line.
inline std::atomic<bool> took_second_level;

// Calls body(constant), so that a hot loop need not ask. Only an ISA with `to_l2` builds both.
template <class Body>
DISPATCH_INLINE void with_cache(Cache cache, Body&& body) {
  if constexpr (kPrefetchesToL2) {
    if (cache == Cache::kSecond) {
      if (unlikely(!took_second_level.load(std::memory_order_relaxed))) took_second_level = true;
      return body(std::integral_constant<Cache, Cache::kSecond>{});
    }
  }
  body(std::integral_constant<Cache, Cache::kFirst>{});
}

// Takes a number, since the address may come from an index that is not checked yet.
template <Cache To = Cache::kFirst>
DISPATCH_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, To == Cache::kFirst ? 3 : 2);
  __asm__ volatile("");  // Or GCC deletes a function or loop that does nothing but prefetch.
}

template <class Steps>
struct Unrolled;
template <int... Steps>
struct Unrolled<std::integer_sequence<int, Steps...>> {
  template <class Body>
  DISPATCH_INLINE void operator()([[maybe_unused]] Body&& body) const {
    (body(std::integral_constant<int, Steps>{}), ...);
  }
};

// Calls body(0) to body(Count - 1) with constants, so that arrays of vectors stay in registers.
// A body that takes `int` is compiled once, and one that takes `auto` once for each step.
template <int Count>
inline constexpr Unrolled<std::make_integer_sequence<int, Count>> unroll{};

// An int32 or int64 array.
struct Integers {
  const void* data = nullptr;
  int64_t count = 0;
  bool wide = false;

  DISPATCH_INLINE int64_t operator[](int64_t position) const {
    return wide ? read_once<int64_t>(data, position) : read_once<int32_t>(data, position);
  }
  Integers slice(int64_t first, int64_t length) const {
    return {static_cast<const uint8_t*>(data) + first * (wide ? 8 : 4), length, wide};
  }
};

// A matrix to write, with contiguous rows.
template <class T>
struct Output {
  T* data;
  int64_t stride;  // In elements.

  DISPATCH_INLINE T* row(int64_t index) const { return data + index * stride; }
  Output from(int64_t first_row, int64_t first_column = 0) const {
    return {row(first_row) + first_column, stride};
  }
};

}  // namespace dispatch
