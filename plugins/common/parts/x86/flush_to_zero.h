// While one lives, its thread's arithmetic takes subnormal floats as zero, and makes none.
#pragma once

#include <xmmintrin.h>

#include "simd.h"

namespace dispatch::simd {

class FlushToZero {
 public:
  DISPATCH_INLINE FlushToZero() : before_(_mm_getcsr()) {
    _mm_setcsr(before_ | kResults | kInputs);
  }
  FlushToZero(const FlushToZero&) = delete;
  DISPATCH_INLINE ~FlushToZero() { _mm_setcsr(before_); }

  static DISPATCH_INLINE Floats flushed(Floats result) { return result; }

 private:
  static constexpr unsigned kResults = 0x8000, kInputs = 0x40;
  unsigned before_;
};

}  // namespace dispatch::simd
