// For an ISA with no mode that treats subnormal floats as zero.
#pragma once

#include <limits>

#include "bits.h"

namespace dispatch::simd {

// An ISA's own sets that mode on this thread for its lifetime, and `flushed` then has nothing to
// do.
struct FlushToZero {
  FlushToZero() {}

  static DISPATCH_INLINE Floats flushed(Floats result) {
    const Floats size = as_floats(bit_and(as_ints(result), splat_int(0x7FFFFFFF)));
    return select(less(size, splat(std::numeric_limits<float>::min())), zero(), result);
  }
};

}  // namespace dispatch::simd
