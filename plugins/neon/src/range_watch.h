// Whether float arithmetic has stayed clear of both ends of its range. It leaves the thread's
// flags for that as it found them.
#pragma once

#include "simd.h"

namespace dispatch::simd {

class RangeWatch {
 public:
  DISPATCH_INLINE RangeWatch() : before_(status() & kFaults) { set_faults(0); }
  RangeWatch(const RangeWatch&) = delete;
  DISPATCH_INLINE ~RangeWatch() { set_faults(before_); }

  // False if subnormals are read as zero, or if a fault would trap.
  DISPATCH_INLINE bool applies() const {
    constexpr uint64_t kFlushes = 1 << 24 | 1, kTraps = 0x9F00;
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return !(control & (kFlushes | kTraps));
  }
  // Since the constructor, on this thread.
  DISPATCH_INLINE bool saw_fault() const { return status() & kFaults; }

 private:
  static constexpr uint64_t kFaults = 0b1100;  // FPSR's overflow and underflow.

  static DISPATCH_INLINE uint64_t status() {
    uint64_t flags;
    __asm__ volatile("mrs %0, fpsr" : "=r"(flags) : : "memory");
    return flags;
  }
  static DISPATCH_INLINE void set_faults(uint64_t faults) {
    if (const uint64_t now = status(); (now & kFaults) != faults)
      __asm__ volatile("msr fpsr, %0" : : "r"((now & ~kFaults) | faults) : "memory");
  }

  uint64_t before_;
};

}  // namespace dispatch::simd
