// Walking a row in vectors, over the ISA's decoders.
#pragma once

#include "bits.h"
#include "decode.h"
#include "rows/storage.h"

namespace dispatch {

// Signed bytes need nothing of an ISA but its `load_bytes`.
template <>
struct simd::Decoder<Storage::kI8> : simd::OneByOne<Storage::kI8> {
  static DISPATCH_INLINE Floats one(const uint8_t* source) { return partial(source, kLanes); }
  static DISPATCH_INLINE Floats partial(const uint8_t* source, int bytes) {
    return simd::to_floats(simd::load_bytes<true>(source, bytes));
  }
};

// Calls use(position, vector) for `Count` adjacent vectors, decoding whole runs where they fit.
// A run's vectors have their lanes in the decoder's own order, which `in_lane_order` undoes.
template <Storage S, int Count, class Codec = simd::Decoder<S>, class Use>
DISPATCH_INLINE void decode_vectors(const uint8_t* source, Use&& use) {
  constexpr int kInRuns = Count / Codec::kRun * Codec::kRun;
  if constexpr (kInRuns > 0) {
    unroll<Count / Codec::kRun>([&](int run) DISPATCH_LAMBDA {
      const int first = run * Codec::kRun;
      Codec::run(source + first * vector_bytes(S),
                 [&](int step, simd::Floats vector) DISPATCH_LAMBDA { use(first + step, vector); });
    });
  }
  if constexpr (kInRuns < Count) {
    unroll<Count - kInRuns>([&](int step) DISPATCH_LAMBDA {
      use(kInRuns + step, Codec::one(source + (kInRuns + step) * vector_bytes(S)));
    });
  }
}

// For the vector that `decode_vectors<S, Count>` gave at `position`, or a lane-wise sum of such.
template <Storage S, int Count>
DISPATCH_INLINE simd::Floats in_lane_order(int position, simd::Floats vector) {
  using Codec = simd::Decoder<S>;
  return position < Count / Codec::kRun * Codec::kRun ? Codec::in_lane_order(vector) : vector;
}

template <Storage S>
DISPATCH_INLINE simd::Floats decode_last(const uint8_t* row, const LastVector& last) {
  using Codec = simd::Decoder<S>;
  if (last.bytes == vector_bytes(S)) return Codec::one(row + last.offset);
  return Codec::partial(row + last.offset, last.bytes);
}

DISPATCH_INLINE void store_lanes(float* target, simd::Floats vector, int lanes) {
  if (lanes == kLanes) return simd::store(target, vector);
  simd::store_n(target, vector, lanes);
}

// Writes one row's values as float32. The table must have at least one column.
template <Storage S>
DISPATCH_INLINE void decode_row(const Rows& rows, const LastVector& last, int64_t index,
                                float* out) {
  constexpr int kRun = simd::Decoder<S>::kRun;
  const uint8_t* row = rows.values + index * rows.stride;
  simd::Floats scale = simd::zero(), bias = simd::zero();
  if constexpr (is_quantized(S)) {
    const auto params = simd::Affine<S>::load(rows.params + index * rows.params_stride);
    scale = params.scale();
    bias = params.bias();
  }
  const auto value = [&](simd::Floats stored) DISPATCH_LAMBDA {
    return is_quantized(S) ? simd::fma(stored, scale, bias) : stored;
  };
  const uint8_t* source = row;
  int64_t column = 0;
  for (; column + kRun * kLanes <= rows.dim;
       column += kRun * kLanes, source += kRun * vector_bytes(S)) {
    decode_vectors<S, kRun>(source, [&](int position, simd::Floats stored) DISPATCH_LAMBDA {
      simd::store(out + column + position * kLanes,
                  value(in_lane_order<S, kRun>(position, stored)));
    });
  }
  if (column == rows.dim) return;
  for (; column < last.column; column += kLanes, source += vector_bytes(S)) {
    simd::store(out + column, value(simd::Decoder<S>::one(source)));
  }
  store_lanes(out + last.column, value(decode_last<S>(row, last)), last.lanes);
}

}  // namespace dispatch
