// Whether float arithmetic has stayed clear of both ends of its range.
#pragma once

#include "simd.h"

namespace dispatch::simd {

class RangeWatch {
 public:
  DISPATCH_INLINE RangeWatch() {
    if (const uint64_t flags = status(); flags & kFaults)
      __asm__ volatile("msr fpsr, %0" : : "r"(flags & ~kFaults) : "memory");
  }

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
};

}  // namespace dispatch::simd
