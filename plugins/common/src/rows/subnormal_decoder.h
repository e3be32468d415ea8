// A small integer's bits, read as a float, are that integer times 2^-149. So on a CPU that
// multiplies subnormals at full speed, a mask alone makes a code ready for its multiply-add.
//
// Powers of two change no rounding. Unless an operation overflows or underflows, which
// `simd::RangeWatch` reports, a sum has the very bits that converting the codes would give.
#pragma once

#include "bits.h"
#include "decode.h"

namespace dispatch {

template <Storage S>
struct SubnormalDecoder {
  static_assert(bits_of(S) == 8 || bits_of(S) == 4);
  static constexpr int kRun = simd::Decoder<S>::kHasFours ? 4 : 1;
  // Scales are multiplied by this. It keeps sums from 2^-77 up, and scales below 2^28, in range.
  static constexpr float kLift = 0x1p100f;
  // What turns a sum of `one`s into its true value.
  static constexpr float kUnit = 0x1p49f;

  static DISPATCH_INLINE simd::Floats one(const uint8_t* source) {
    return simd::as_floats(simd::Decoder<S>::codes(source));
  }

  // By fours, each lane starts with four codes, and each step takes one of them where it lies.
  template <class Use>
  static DISPATCH_INLINE void run(const uint8_t* source, Use use) {
    if constexpr (kRun == 1) {
      use(std::integral_constant<int, 0>{}, one(source));
    } else {
      const simd::Ints words = simd::Decoder<S>::codes_by_fours(source);
      unroll<kRun>([&](auto step) DISPATCH_LAMBDA {
        const uint32_t mask = ((1u << bits_of(S)) - 1) << bit(step);
        use(step,
            simd::as_floats(is_in_exponent(step) ? simd::shift_right<24>(words)
                                                 : simd::bit_and(words, simd::splat_int(mask))));
      });
    }
  }

  // `kUnit` for the sum of a run's step.
  static constexpr float unit(int step) { return kUnit / static_cast<float>(1 << bit(step)); }

  // From the sums of a run's steps to vectors of adjacent columns.
  static DISPATCH_INLINE void sort(simd::Floats* sums) {
    if constexpr (kRun == 4) simd::Decoder<S>::sort_fours(sums[0], sums[1], sums[2], sums[3]);
  }

 private:
  static constexpr bool is_in_exponent(int step) { return step * bits_of(S) == 24; }
  static constexpr int bit(int step) { return is_in_exponent(step) ? 0 : step * bits_of(S); }
};

}  // namespace dispatch
