// The float32 sums that every float microkernel keeps.
#pragma once

#include "gemm/microkernel.h"
#include "gemm_lanes.h"

namespace dispatch::gemm {

struct FloatSums {
  using Sum = simd::Floats;
  static constexpr bool kIsFloat = true, kTakesPairs = false;

  static DISPATCH_INLINE Sum zero() { return simd::zero(); }
  static DISPATCH_INLINE Sum load(const uint8_t* source) { return simd::load(source); }
  static DISPATCH_INLINE void store(uint8_t* target, Sum sum) { simd::store(target, sum); }
  static DISPATCH_INLINE Sum add(Sum a, Sum b) { return simd::add(a, b); }
  static DISPATCH_INLINE Sum relu(Sum sum) { return simd::relu(sum); }
  static DISPATCH_INLINE auto factor(const uint8_t* a, int phase) {
    return simd::load_factor(a + 4 * phase);
  }
  template <class Factor>
  static DISPATCH_INLINE Sum multiply_add(Factor factor, Sum columns, Sum sum) {
    return simd::add_scaled(sum, columns, factor);
  }
};

}  // namespace dispatch::gemm
