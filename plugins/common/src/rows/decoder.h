// What each ISA's decode.h provides: stored values to floats. Quantized codes come out unscaled.
//
//   Decoder<S>::one(p)             8 values
//   Decoder<S>::partial(p, bytes)  fewer, reading only those bytes; the other lanes are 0
//   Decoder<S>::run(p, use)        use(i, vector) for kRun vectors, cheaper than one by one
//   Decoder<S>::in_lane_order(v)   sorts the lanes of a run's vector
//   Decoder<S>::accumulate(s, v)   s + v, for float storages
//   Affine<S>                      a row's scale and bias. After `times` only the scale has a
//                                  meaning, and after `add_bias` only the bias.
//
// For 8 and 4 bits, also as integers:
//
//   Decoder<S>::codes(p)           8 codes
//   Decoder<S>::codes_by_fours(p)  32 codes, four adjacent ones in the low bits of each lane. The
//                                  lanes are in order for 8 bits, and for 4 even ones come first.
#pragma once

#include "rows/storage.h"
#include "simd.h"

namespace dispatch::simd {

template <Storage S>
struct Decoder;

// The base of a decoder that gains nothing from runs.
template <Storage S>
struct OneByOne {
  static constexpr int kRun = 1;

  template <class Use>
  static DISPATCH_INLINE void run(const uint8_t* source, Use use) {
    use(std::integral_constant<int, 0>{}, Decoder<S>::one(source));
  }
  static DISPATCH_INLINE Floats in_lane_order(Floats vector) { return vector; }
  static DISPATCH_INLINE Floats accumulate(Floats sum, Floats next) { return add(sum, next); }
};

}  // namespace dispatch::simd
