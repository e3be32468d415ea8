// Stored values to floats. Quantized codes come out unscaled.
//
//   Decoder<S>::one(p)             8 values
//   Decoder<S>::partial(p, bytes)  fewer, reading only those bytes; the other lanes are 0
//   Decoder<S>::run(p, use)        use(i, vector) for kRun vectors, cheaper than one by one
//   Decoder<S>::in_lane_order(v)   sorts the lanes of a run's vector
//   Decoder<S>::accumulate(s, v)   s + v, for float storages
//   Affine<S>                      a row's scale and bias
//
// No code goes through ucvtf: on Neoverse it runs at a quarter of the rate of an add or a permute.
#pragma once

#include "rows/storage.h"
#include "simd.h"

namespace dispatch::simd {

DISPATCH_INLINE uint8x16_t from_words(uint64_t low, uint64_t high = 0) {
  return vcombine_u8(vcreate_u8(low), vcreate_u8(high));
}

// 1 to 16 bytes, touching no others.
DISPATCH_INLINE uint8x16_t load_up_to_16(const uint8_t* source, int bytes) {
  if (bytes <= 8) return from_words(read_up_to_8(source, bytes));
  return from_words(read<uint64_t>(source), read<uint64_t>(source + bytes - 8) >> 8 * (16 - bytes));
}

// Four floats, made of the bytes of two registers. Lane i takes those that `picks + i * step` name.
DISPATCH_INLINE float32x4_t assemble(uint8x16x2_t bytes, uint32_t picks, uint32_t step) {
  const uint32x4_t lanes = {picks, picks + step, picks + 2 * step, picks + 3 * step};
  return vreinterpretq_f32_u8(vqtbl2q_u8(bytes, vreinterpretq_u8_u32(lanes)));
}

// Eight bytes as floats. A byte under the exponent of 2^23 is that number plus the byte.
DISPATCH_INLINE Floats widen_bytes(uint8x16_t bytes) {
  const Floats offset = splat(0x1p23f);
  const uint8x16x2_t both = {bytes, vreinterpretq_u8_f32(offset.low)};
  return sub({assemble(both, 0x13121100, 1), assemble(both, 0x13121104, 1)}, offset);
}

template <Storage S>
struct Decoder;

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

template <>
struct Decoder<Storage::kF32> : OneByOne<Storage::kF32> {
  static DISPATCH_INLINE Floats one(const uint8_t* source) { return load(source); }
  static DISPATCH_INLINE Floats partial(const uint8_t* source, int bytes) {
    if (bytes <= 16) return {vreinterpretq_f32_u8(load_up_to_16(source, bytes)), vdupq_n_f32(0)};
    return {read<float32x4_t>(source),
            vreinterpretq_f32_u8(load_up_to_16(source + 16, bytes - 16))};
  }
};

template <Storage S>
struct HalfDecoder : OneByOne<S> {
  static DISPATCH_INLINE Floats one(const uint8_t* source) {
    return widen(read<uint8x16_t>(source));
  }
  static DISPATCH_INLINE Floats partial(const uint8_t* source, int bytes) {
    return widen(load_up_to_16(source, bytes));
  }

 private:
  static DISPATCH_INLINE Floats widen(uint8x16_t bytes) {
    if constexpr (S == Storage::kF16) {
      const float16x8_t halves = vreinterpretq_f16_u8(bytes);
      return {vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)};
    } else {
      // zip runs on twice as many pipes as shll.
      const uint16x8_t halves = vreinterpretq_u16_u8(bytes), zeros = vdupq_n_u16(0);
      return {vreinterpretq_f32_u16(vzip1q_u16(zeros, halves)),
              vreinterpretq_f32_u16(vzip2q_u16(zeros, halves))};
    }
  }
};

template <>
struct Decoder<Storage::kF16> : HalfDecoder<Storage::kF16> {};
template <>
struct Decoder<Storage::kBF16> : HalfDecoder<Storage::kBF16> {};

template <Storage S>
struct ByteDecoder : OneByOne<S> {
  static DISPATCH_INLINE Floats one(const uint8_t* source) {
    return widen_bytes(vcombine_u8(read<uint8x8_t>(source), vdup_n_u8(0)));
  }
  static DISPATCH_INLINE Floats partial(const uint8_t* source, int bytes) {
    return widen_bytes(from_words(read_up_to_8(source, bytes)));
  }
};

template <>
struct Decoder<Storage::kU8F32> : ByteDecoder<Storage::kU8F32> {};
template <>
struct Decoder<Storage::kU8F16> : ByteDecoder<Storage::kU8F16> {};
template <>
struct Decoder<Storage::kU8Split> : ByteDecoder<Storage::kU8Split> {};

template <int Bits>
struct PackedDecoder {
  static constexpr int kRun = 4;

  static DISPATCH_INLINE Floats one(const uint8_t* source) {
    return spread(read<std::conditional_t<Bits == 4, uint32_t, uint16_t>>(source));
  }
  static DISPATCH_INLINE Floats partial(const uint8_t* source, int bytes) {
    return spread(static_cast<uint32_t>(read_up_to_8(source, bytes)));
  }

  // The even codes go to a vector's low half, the odd to its high half.
  template <class Use>
  static DISPATCH_INLINE void run(const uint8_t* source, Use use) {
    const uint8x16_t pairs = load_pairs(source), mask = vdupq_n_u8((1 << Bits) - 1);
    const uint8x16_t shifted = vshrq_n_u8(pairs, Bits);
    const uint8x16x2_t even = top_bytes(vandq_u8(pairs, mask));
    const uint8x16x2_t odd = top_bytes(Bits == 4 ? shifted : vandq_u8(shifted, mask));
    unroll<kRun>([&](auto step) DISPATCH_LAMBDA {
      constexpr uint32_t kNext = 0x01010000,
                         kPicks = 0x1000FFFF + 4 * decltype(step)::value * kNext;
      use(step, Floats{assemble(even, kPicks, kNext), assemble(odd, kPicks, kNext)});
    });
  }
  static DISPATCH_INLINE Floats in_lane_order(Floats vector) {
    return {vzip1q_f32(vector.low, vector.high), vzip2q_f32(vector.low, vector.high)};
  }

 private:
  // 32 codes, two in the low bits of each byte.
  static DISPATCH_INLINE uint8x16_t load_pairs(const uint8_t* source) {
    if constexpr (Bits == 4) return read<uint8x16_t>(source);
    const uint8x16_t bytes = vcombine_u8(read<uint8x8_t>(source), vdup_n_u8(0));
    return vzip1q_u8(bytes, vshrq_n_u8(bytes, 4));
  }

  // Bytes 2 and 3 of each code as a float. Below 16, bytes 0 and 1 are zero.
  static DISPATCH_INLINE uint8x16x2_t top_bytes(uint8x16_t codes) {
    const uint8x16_t third = {0x00, 0x80, 0x00, 0x40, 0x80, 0xA0, 0xC0, 0xE0,
                              0x00, 0x10, 0x20, 0x30, 0x40, 0x50, 0x60, 0x70};
    const uint8x16_t fourth = {0x00, 0x3F, 0x40, 0x40, 0x40, 0x40, 0x40, 0x40,
                               0x41, 0x41, 0x41, 0x41, 0x41, 0x41, 0x41, 0x41};
    return {vqtbl1q_u8(third, codes), vqtbl1q_u8(fourth, codes)};
  }

  static DISPATCH_INLINE Floats spread(uint32_t codes) {
    const uint32x4_t all = vdupq_n_u32(codes), mask = vdupq_n_u32((1 << Bits) - 1);
    const int32x4_t shifts = {0, -Bits, -2 * Bits, -3 * Bits};
    const uint32x4_t low = vshlq_u32(all, shifts), high = vshrq_n_u32(low, 4 * Bits);
    return {vcvtq_f32_u32(vandq_u32(low, mask)), vcvtq_f32_u32(vandq_u32(high, mask))};
  }
};

template <>
struct Decoder<Storage::kU4> : PackedDecoder<4> {};
template <>
struct Decoder<Storage::kU2> : PackedDecoder<2> {};

// Scale and bias share a register, since fmla takes its factor from any lane.
template <Storage S>
struct Affine {
  float32x2_t pair;

  static DISPATCH_INLINE Affine load(const uint8_t* source) {
    if constexpr (param_bytes(S) == 8) return {read<float32x2_t>(source)};
    const float32x2_t halves = {read<float>(source), 0};
    return {vget_low_f32(vcvt_f32_f16(vreinterpret_f16_f32(halves)))};
  }
  DISPATCH_INLINE Affine times(float weight) const { return {vmul_n_f32(pair, weight)}; }
  // Afterwards only `bias` has a meaning.
  DISPATCH_INLINE void add_bias(Affine other) { pair = vadd_f32(pair, other.pair); }
  DISPATCH_INLINE Floats scale() const { return splat(vget_lane_f32(pair, 0)); }
  DISPATCH_INLINE Floats bias() const { return splat(vget_lane_f32(pair, 1)); }
};

}  // namespace dispatch::simd
