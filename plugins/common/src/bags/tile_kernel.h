// The body of every tile kernel.
#pragma once

#include <algorithm>
#include <limits>

#include "bags/tile.h"
#include "rows/subnormal_decoder.h"
#include "rows/vectors.h"

namespace dispatch {

template <Storage S, Codes C>
using CodecOf = std::conditional_t<C == Codes::kSubnormal, SubnormalDecoder<S>, simd::Decoder<S>>;

// The running result of one bag. Rows are taken in order, one lane to a column, so no tiling,
// prefetch distance or thread count can change a bit.
template <Storage S, Reduce R, int Size, Edge E, Codes C>
class BagAccumulator {
  static constexpr bool kIsSubnormal = C == Codes::kSubnormal;
  using Codec = CodecOf<S, C>;
  static constexpr int kVectors = E == Edge::kShort ? 2 : Size;

 public:
  DISPATCH_INLINE BagAccumulator() {
    const float start = R == Reduce::kMax ? -std::numeric_limits<float>::infinity() : 0.0f;
    unroll<kVectors>([&](int position) DISPATCH_LAMBDA { lanes_[position] = simd::splat(start); });
  }

  DISPATCH_INLINE void add(const uint8_t* row, const uint8_t* params, simd::Floats weight,
                           const LastVector& last) {
    simd::Floats scale = weight;
    simd::SharedAddend bias;
    if constexpr (is_quantized(S)) {
      auto affine = simd::Affine<S>::load(params);
      // A bias is the same in every column, so a sum adds it once, at the end.
      if constexpr (R == Reduce::kSum) biases_.add_bias(affine);
      if constexpr (R == Reduce::kWeighted) {
        biases_.add_bias(affine, weight);
        affine = affine.times(weight);
      }
      if constexpr (kIsSubnormal) affine = affine.times(simd::splat(Codec::kLift));
      scale = affine.scale();
      if constexpr (R == Reduce::kMax) bias.set(affine.bias());
    }
    const auto take = [&](int position, simd::Floats stored) DISPATCH_LAMBDA {
      simd::Floats& lanes = lanes_[position];
      if constexpr (R == Reduce::kMax) {
        if constexpr (is_quantized(S)) stored = simd::fma(stored, scale, bias.get());
        lanes = simd::max_or_nan(lanes, stored);
      } else if constexpr (is_quantized(S) || R == Reduce::kWeighted) {
        lanes = simd::fma(stored, scale, lanes);
      } else if constexpr (kVectors <= 2) {
        // So few sums wait on each other's latency, and an add has the least.
        lanes = simd::add(lanes, stored);
      } else {
        lanes = simd::Decoder<S>::accumulate(lanes, stored);
      }
    };
    decode_vectors<S, kAdjacent, Codec>(row, take);
    constexpr int kLast = kVectors - 1;
    if constexpr (E == Edge::kOverlap) take(kLast, Codec::one(row + last.offset));
    if constexpr (E == Edge::kShort) {
      take(0, simd::Decoder<S>::partial(row, Size));
      take(kLast, simd::Decoder<S>::partial(row + last.offset, Size));
    }
  }

  DISPATCH_INLINE void store(float* out, int64_t count, bool divides, const LastVector& last) {
    if constexpr (R == Reduce::kMax) {
      if (count == 0) update([](simd::Floats) DISPATCH_LAMBDA { return simd::zero(); });
    } else {
      if constexpr (kIsSubnormal) {
        restore_subnormal_sums();
      } else if constexpr (is_quantized(S)) {
        const simd::Floats bias = biases_.bias();
        update([&](simd::Floats sum) DISPATCH_LAMBDA { return simd::add(sum, bias); });
      }
      if (unlikely(divides)) {
        const simd::Floats divisor = simd::splat(static_cast<float>(count));
        update([&](simd::Floats sum) DISPATCH_LAMBDA { return simd::div(sum, divisor); });
      }
    }
    unroll<kAdjacent>([&](int position) DISPATCH_LAMBDA {
      const simd::Floats lanes = lanes_[position];
      simd::store(out + position * kLanes,
                  kIsSubnormal ? lanes : in_lane_order<S, kAdjacent>(position, lanes));
    });
    if constexpr (E != Edge::kWhole) {
      // Only codes smaller than a byte can end part of the way through the last piece.
      const int lanes = bits_of(S) < 8 ? last.lanes : kPieceLanes;
      if constexpr (E == Edge::kShort)
        store_lanes(out, lanes_[0], last.offset ? kPieceLanes : lanes);
      store_lanes(out + last.column, lanes_[kVectors - 1], lanes);
    }
  }

 private:
  static constexpr int kAdjacent = E == Edge::kShort ? 0 : E == Edge::kWhole ? Size : Size - 1;
  static constexpr int kPieceLanes = E == Edge::kShort ? Size * 8 / bits_of(S) : kLanes;

  // Scales them back, adds the bias and sorts the columns.
  DISPATCH_INLINE void restore_subnormal_sums() {
    constexpr int kRuns = kAdjacent / Codec::kRun;
    unroll<kVectors>([&](int position) DISPATCH_LAMBDA {
      const bool is_in_run = position < kRuns * Codec::kRun;
      const float unit = is_in_run ? Codec::unit(position % Codec::kRun) : Codec::kUnit;
      lanes_[position] = simd::fma(lanes_[position], simd::splat(unit), biases_.bias());
    });
    unroll<kRuns>([&](int run) DISPATCH_LAMBDA { Codec::sort(lanes_ + run * Codec::kRun); });
  }

  template <class Change>
  DISPATCH_INLINE void update(Change change) {
    unroll<kVectors>([&](int position)
                         DISPATCH_LAMBDA { lanes_[position] = change(lanes_[position]); });
  }

  simd::Floats lanes_[kVectors];
  simd::Affine<S> biases_{};
};

// Where rows lie, as numbers, since a prefetched row's index is not checked yet.
template <Storage S>
class RowAddresses {
 public:
  DISPATCH_INLINE explicit RowAddresses(const Rows& rows)
      : values_(reinterpret_cast<uintptr_t>(rows.values)),
        params_(reinterpret_cast<uintptr_t>(rows.params)),
        stride_(rows.stride),
        params_stride_(rows.params_stride) {}

  DISPATCH_INLINE uintptr_t values(uint64_t index) const { return values_ + index * stride_; }
  // Most storages have one stride, which saves a multiplication.
  DISPATCH_INLINE uintptr_t params(uint64_t index) const {
    return params_ + index * (S == Storage::kU8Split ? params_stride_ : stride_);
  }

 private:
  uintptr_t values_, params_, stride_, params_stride_;
};

template <Storage S, int Size, Edge E, Cache To>
DISPATCH_INLINE void prefetch_tile(const RowAddresses<S>& rows, uint64_t index, int64_t hint,
                                   int64_t second_hint) {
  const uintptr_t start = rows.values(index);
  unroll<E == Edge::kShort ? 0 : (Size * vector_bytes(S) - 1) / kCacheLine>(
      [&](int line) DISPATCH_LAMBDA { prefetch<To>(start + line * kCacheLine); });
  if (unlikely(second_hint >= 0)) prefetch<To>(start + second_hint);
  prefetch<To>(start + hint);
  if constexpr (is_quantized(S)) prefetch<To>(rows.params(index) + param_bytes(S) - 1);
}

// `Size` counts vectors, or for a short row the bytes in each of its two pieces.
template <Storage S, class Index, Reduce R, int Size, Edge E, Codes C, Cache To>
bool pool_tile(const Tile& tile, const Bags& bags, Edges edges, Output<float> out) {
  // Copies, since a store to `out` could alias the originals as far as the compiler knows.
  const RowAddresses<S> rows(tile.rows);
  const uint64_t row_count = tile.rows.count;
  const LastVector last_vector = tile.last;
  const auto* const indices = static_cast<const uint8_t*>(bags.indices.data);
  const auto at = [=](int64_t position)
                      DISPATCH_LAMBDA { return indices + position * sizeof(Index); };
  const int64_t ahead = opaque<int64_t>(tile.prefetch * sizeof(Index));
  const uint8_t* const prefetch_end =
      at(tile.prefetch ? std::max<int64_t>(bags.indices.count - tile.prefetch, 0) : 0);
  const int64_t hint = tile.hints[0], second_hint = tile.hints[1];
  const int64_t most_undivided = tile.mean ? 1 : std::numeric_limits<int64_t>::max();

  const uint8_t* next = at(*edges.first);
  const auto* weight = static_cast<const uint8_t*>(bags.weights);
  if constexpr (R == Reduce::kWeighted) weight += 4 * *edges.first;
  for (const int64_t* edge = edges.first; edge != edges.last; ++edge) {
    BagAccumulator<S, R, Size, E, C> accumulator;
    // `opaque` keeps GCC from adding counters of its own.
    for (const uint8_t* const end = at(edge[1]); next < end; next = opaque(next + sizeof(Index))) {
      const uint64_t index = read_once<Index>(next, 0);
      if (unlikely(index >= row_count)) return false;
      if (__builtin_expect(next < prefetch_end, 1))
        prefetch_tile<S, Size, E, To>(rows, read<Index>(next + ahead), hint, second_hint);
      // Indexed operands cost Intel cores more, and subnormal kernels are not for those.
      const uintptr_t row =
          C == Codes::kSubnormal ? rows.values(index) : opaque(rows.values(index));
      accumulator.add(reinterpret_cast<const uint8_t*>(row),
                      reinterpret_cast<const uint8_t*>(rows.params(index)),
                      R == Reduce::kWeighted ? simd::broadcast(weight) : simd::zero(), last_vector);
      if constexpr (R == Reduce::kWeighted) weight += 4;
    }
    const int64_t count = edge[1] - edge[0];
    accumulator.store(out.data, count, count > most_undivided, last_vector);
    out.data += out.stride;
  }
  return true;
}

}  // namespace dispatch
