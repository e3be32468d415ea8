// Stored values to floats.
#pragma once

#include "bits.h"
#include "rows/decoder.h"

namespace dispatch::simd {

template <>
struct Decoder<Storage::kF32> : OneByOne<Storage::kF32> {
  static DISPATCH_INLINE Floats one(const uint8_t* source) { return load(source); }
  static DISPATCH_INLINE Floats partial(const uint8_t* source, int bytes) {
    return as_floats(load_first<__m512i>(source, bytes >> 2));
  }
};

template <>
struct Decoder<Storage::kF16> : OneByOne<Storage::kF16> {
  static DISPATCH_INLINE Floats one(const uint8_t* source) { return partial(source, 32); }
  static DISPATCH_INLINE Floats partial(const uint8_t* source, int bytes) {
    return _mm512_cvtph_ps(load_first<__m256i>(source, bytes >> 1));
  }
  // The same bits as an add, but off the pipes that Zen converts on.
  static DISPATCH_INLINE Floats accumulate(Floats sum, Floats next) {
    return fma(next, splat(1), sum);
  }
};

template <>
struct Decoder<Storage::kBF16> : OneByOne<Storage::kBF16> {
  static DISPATCH_INLINE Floats one(const uint8_t* source) { return partial(source, 32); }
  static DISPATCH_INLINE Floats partial(const uint8_t* source, int bytes) {
    return as_floats(
        _mm512_slli_epi32(_mm512_cvtepu16_epi32(load_first<__m256i>(source, bytes >> 1)), 16));
  }
};

// The base of a decoder whose `codes_by_fours` gives lane i the codes from 4 * i on.
struct FoursInOrder {
  static constexpr bool kHasFours = true;

  static DISPATCH_INLINE void sort_fours(Floats& a, Floats& b, Floats& c, Floats& d) {
    const Floats even_low = zip<0>(a, c), even_high = zip<8>(a, c);
    const Floats odd_low = zip<0>(b, d), odd_high = zip<8>(b, d);
    a = zip<0>(even_low, odd_low);
    b = zip<8>(even_low, odd_low);
    c = zip<0>(even_high, odd_high);
    d = zip<8>(even_high, odd_high);
  }

 private:
  // Lanes of `a` and `b` in turn.
  template <int First>
  static DISPATCH_INLINE Floats zip(Floats a, Floats b) {
    return _mm512_permutex2var_ps(
        a, by_lane([](int lane) DISPATCH_LAMBDA { return First + lane / 2 + lane % 2 * 16; }), b);
  }
};

template <Storage S>
struct ByteDecoder : OneByOne<S>, FoursInOrder {
  static DISPATCH_INLINE Floats one(const uint8_t* source) { return to_floats(codes(source)); }
  static DISPATCH_INLINE Floats partial(const uint8_t* source, int bytes) {
    return to_floats(load_bytes<false>(source, bytes));
  }
  static DISPATCH_INLINE Ints codes(const uint8_t* source) {
    return load_bytes<false>(source, kLanes);
  }
  // Zen widens one vector a cycle, but masks four. Pinned, or each mask loads the codes again.
  static DISPATCH_INLINE Ints codes_by_fours(const uint8_t* source) {
    return as_ints(pinned(load(source)));
  }
};

template <>
struct Decoder<Storage::kU8F32> : ByteDecoder<Storage::kU8F32> {};
template <>
struct Decoder<Storage::kU8F16> : ByteDecoder<Storage::kU8F16> {};
template <>
struct Decoder<Storage::kU8Split> : ByteDecoder<Storage::kU8Split> {};

// The low `Bits` bits of each lane as a float. The permute is mask and conversion in one, so these
// codes are quick without subnormals too.
template <int Bits>
DISPATCH_INLINE Floats look_up(Ints codes) {
  const Floats values = Bits == 4
                            ? _mm512_setr_ps(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
                            : _mm512_setr_ps(0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3);
  return _mm512_permutexvar_ps(codes, values);
}

template <>
struct Decoder<Storage::kU4> : FoursInOrder {
  static constexpr int kRun = 1;

  static DISPATCH_INLINE Floats one(const uint8_t* source) {
    return look_up<4>(spread(load_piece<__m128i, 8>(source)));
  }
  static DISPATCH_INLINE Floats partial(const uint8_t* source, int bytes) {
    return look_up<4>(spread(load_first<__m128i, 8>(source, bytes)));
  }
  static DISPATCH_INLINE Ints codes(const uint8_t* source) {
    return bit_and(spread(load_piece<__m128i, 8>(source)), splat_int(0xF));
  }
  static DISPATCH_INLINE Ints codes_by_fours(const uint8_t* source) {
    return _mm512_cvtepu16_epi32(read<__m256i>(source));
  }

  // Broadcasting is free in a load. It gives the first eight codes to the even lanes.
  template <class Use>
  static DISPATCH_INLINE void run(const uint8_t* source, Use use) {
    const Ints shifts = by_lane([](int lane) DISPATCH_LAMBDA { return lane / 2 * 4; });
    use(std::integral_constant<int, 0>{},
        look_up<4>(_mm512_srlv_epi32(_mm512_set1_epi64(read<int64_t>(source)), shifts)));
  }
  static DISPATCH_INLINE Floats in_lane_order(Floats vector) {
    return _mm512_permutexvar_ps(
        by_lane([](int lane) DISPATCH_LAMBDA { return lane % 8 * 2 + lane / 8; }), vector);
  }

 private:
  // Each code to the low bits of its lane.
  static DISPATCH_INLINE Ints spread(__m128i codes) {
    const Ints words = _mm512_permutexvar_epi32(
        by_lane([](int lane) DISPATCH_LAMBDA { return lane / 8; }), _mm512_castsi128_si512(codes));
    return _mm512_srlv_epi32(words, by_lane([](int lane) DISPATCH_LAMBDA { return lane % 8 * 4; }));
  }
};

template <>
struct Decoder<Storage::kU2> : OneByOne<Storage::kU2> {
  static DISPATCH_INLINE Floats one(const uint8_t* source) {
    return spread(splat_int(read<uint32_t>(source)));
  }
  static DISPATCH_INLINE Floats partial(const uint8_t* source, int bytes) {
    const __m128i codes = load_first<__m128i, 4>(source, bytes);
    return spread(_mm512_broadcastd_epi32(codes));
  }

 private:
  static DISPATCH_INLINE Floats spread(Ints codes) {
    return look_up<2>(
        _mm512_srlv_epi32(codes, by_lane([](int lane) DISPATCH_LAMBDA { return 2 * lane; })));
  }
};

// A float16 scale and bias, in the first two lanes. Converting a whole vector takes Zen longer.
struct HalfAffine {
  __m128 pair;

  static DISPATCH_INLINE HalfAffine load(const uint8_t* source) {
    return {_mm_cvtph_ps(_mm_cvtsi32_si128(read<int32_t>(source)))};
  }
  DISPATCH_INLINE HalfAffine times(Floats weight) const {
    return {_mm_mul_ps(pair, _mm512_castps512_ps128(weight))};
  }
  DISPATCH_INLINE void add_bias(HalfAffine other) { pair = _mm_add_ps(pair, other.pair); }
  DISPATCH_INLINE void add_bias(HalfAffine other, Floats weight) { add_bias(other.times(weight)); }
  DISPATCH_INLINE Floats scale() const { return _mm512_broadcastss_ps(pair); }
  DISPATCH_INLINE Floats bias() const { return _mm512_broadcastss_ps(_mm_movehdup_ps(pair)); }
};

template <Storage S>
using Affine = std::conditional_t<param_bytes(S) == 8, FloatAffine, HalfAffine>;

}  // namespace dispatch::simd
