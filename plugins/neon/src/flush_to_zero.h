// While one lives, its thread's arithmetic takes subnormal floats as zero, and makes none.
#pragma once

#include "simd.h"

namespace dispatch::simd {

class FlushToZero {
 public:
  DISPATCH_INLINE FlushToZero() {
    __asm__ volatile("mrs %0, fpcr" : "=r"(before_));
    set_control(before_ | kFlushes);
  }
  FlushToZero(const FlushToZero&) = delete;
  DISPATCH_INLINE ~FlushToZero() { set_control(before_); }

  static DISPATCH_INLINE Floats flushed(Floats result) { return result; }

 private:
  static constexpr uint64_t kFlushes = 1 << 24;

  static DISPATCH_INLINE void set_control(uint64_t control) {
    __asm__ volatile("msr fpcr, %0" : : "r"(control) : "memory");
  }

  uint64_t before_;
};

}  // namespace dispatch::simd
