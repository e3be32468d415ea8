// One row of any storage, a vector at a time, for loops that read several rows side by side.
#pragma once

#include "rows/vectors.h"

namespace dispatch {

// With `AsCodes`, quantized values are left without their scale and bias.
template <Storage S, bool AsCodes = false>
class RowValues {
 public:
  DISPATCH_INLINE void start(const Rows& table, int64_t row) {
    values_ = table.values + row * table.stride;
    if constexpr (is_quantized(S)) {
      const auto params = simd::Affine<S>::load(table.params + row * table.params_stride);
      scale_ = params.scale();
      bias_ = params.bias();
    }
  }

  DISPATCH_INLINE simd::Floats whole(int64_t offset) const {
    return value(simd::Decoder<S>::one(values_ + offset));
  }

  // Missing lanes are 0.
  DISPATCH_INLINE simd::Floats last(int64_t offset, int lanes) const {
    const int bytes = static_cast<int>(value_bytes(S, lanes));
    const simd::Floats stored = bytes == vector_bytes(S)
                                    ? simd::Decoder<S>::one(values_ + offset)
                                    : simd::Decoder<S>::partial(values_ + offset, bytes);
    return simd::select(simd::first_lanes(lanes), value(stored), simd::zero());
  }

 protected:
  DISPATCH_INLINE simd::Floats value(simd::Floats stored) const {
    return is_quantized(S) && !AsCodes ? simd::fma(stored, scale_, bias_) : stored;
  }

  const uint8_t* values_;
  simd::Floats scale_ = simd::zero(), bias_ = simd::zero();
};

}  // namespace dispatch
