// Moving bytes in units of up to 16, as wide as their alignment allows.
#pragma once

#include "device/access.cuh"

namespace dispatch {

constexpr int kWidestUnit = 16;

inline int widest_unit(int64_t bytes, const Array& source, const Array& target) {
  const uint64_t places = bytes | reinterpret_cast<uintptr_t>(source.data) |
                          reinterpret_cast<uintptr_t>(target.data) | kWidestUnit;
  return static_cast<int>(places & (~places + 1));
}

template <class T>
DISPATCH_DEVICE void move_as(uint8_t* target, const uint8_t* source) {
  *reinterpret_cast<T*>(target) = source ? load<T>(source) : T{};
}

// With no source, it writes zeros.
DISPATCH_DEVICE void move_unit(uint8_t* target, const uint8_t* source, int unit) {
  if (unit == 16) return move_as<uint4>(target, source);
  if (unit == 8) return move_as<uint2>(target, source);
  if (unit == 4) return move_as<uint32_t>(target, source);
  if (unit == 2) return move_as<uint16_t>(target, source);
  move_as<uint8_t>(target, source);
}

}  // namespace dispatch
