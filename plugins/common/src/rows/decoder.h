// What the decoders in an ISA's decode.h build on. plugins/common/README.md has their contract.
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

// An `Affine` that keeps float32 scales and biases in a vector each.
struct FloatAffine {
  Floats scales, biases;

  static DISPATCH_INLINE FloatAffine load(const uint8_t* source) {
    return {broadcast(source), broadcast(source + 4)};
  }
  DISPATCH_INLINE FloatAffine times(Floats weight) const { return {mul(scales, weight), biases}; }
  DISPATCH_INLINE void add_bias(FloatAffine other) { biases = add(biases, other.biases); }
  DISPATCH_INLINE void add_bias(FloatAffine other, Floats weight) {
    biases = fma(other.biases, weight, biases);
  }
  DISPATCH_INLINE Floats scale() const { return scales; }
  DISPATCH_INLINE Floats bias() const { return biases; }
};

// An `Affine` whose scale and bias alternate across the lanes, so that one instruction converts or
// weighs both. `Pairs` loads such a vector, and spreads its `even` or `odd` lanes.
template <class Pairs>
struct PairedAffine {
  Floats pairs;

  static DISPATCH_INLINE PairedAffine load(const uint8_t* source) { return {Pairs::load(source)}; }
  DISPATCH_INLINE PairedAffine times(Floats weight) const { return {mul(pairs, weight)}; }
  DISPATCH_INLINE void add_bias(PairedAffine other) { pairs = add(pairs, other.pairs); }
  DISPATCH_INLINE void add_bias(PairedAffine other, Floats weight) {
    add_bias(other.times(weight));
  }
  DISPATCH_INLINE Floats scale() const { return Pairs::even(pairs); }
  DISPATCH_INLINE Floats bias() const { return Pairs::odd(pairs); }
};

}  // namespace dispatch::simd
