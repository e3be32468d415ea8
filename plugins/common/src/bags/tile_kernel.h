// The body of every tile kernel. Only the generated files include it.
#pragma once

#include <algorithm>
#include <limits>

#include "bags/tile.h"
#include "rows/vectors.h"

namespace dispatch {

// The running result of one bag. Rows are taken in order, one lane to a column, so no tiling,
// prefetch distance or thread count can change a bit.
template <Storage S, Reduce R, int Size, Edge E>
class BagAccumulator {
  static constexpr int kVectors = E == Edge::kShort ? 2 : Size;

 public:
  DISPATCH_INLINE BagAccumulator() {
    const float start = R == Reduce::kMax ? -std::numeric_limits<float>::infinity() : 0.0f;
    unroll<kVectors>([&](auto position) DISPATCH_LAMBDA { lanes_[position] = simd::splat(start); });
  }

  DISPATCH_INLINE void add(const uint8_t* row, const uint8_t* params, float weight,
                           const LastVector& last) {
    simd::Floats scale = simd::splat(weight), bias = simd::zero();
    if constexpr (is_quantized(S)) {
      auto affine = simd::Affine<S>::load(params);
      if constexpr (R == Reduce::kWeighted) affine = affine.times(weight);
      // A bias is the same in every column, so a sum adds it once, at the end.
      if constexpr (R != Reduce::kMax) biases_.add_bias(affine);
      scale = affine.scale();
      bias = affine.bias();
    }
    const auto take = [&](auto position, simd::Floats stored) DISPATCH_LAMBDA {
      simd::Floats& lanes = lanes_[position];
      if constexpr (R == Reduce::kMax) {
        lanes = simd::max_or_nan(lanes, is_quantized(S) ? simd::fma(stored, scale, bias) : stored);
      } else if constexpr (is_quantized(S) || R == Reduce::kWeighted) {
        lanes = simd::fma(stored, scale, lanes);
      } else {
        lanes = simd::Decoder<S>::accumulate(lanes, stored);
      }
    };
    decode_vectors<S, kAdjacent>(row, take);
    constexpr std::integral_constant<int, kVectors - 1> kLast;
    if constexpr (E == Edge::kOverlap) take(kLast, simd::Decoder<S>::one(row + last.offset));
    if constexpr (E == Edge::kShort) {
      take(std::integral_constant<int, 0>{}, simd::Decoder<S>::partial(row, Size));
      take(kLast, simd::Decoder<S>::partial(row + last.offset, Size));
    }
  }

  DISPATCH_INLINE void store(float* out, int64_t count, bool mean, const LastVector& last) {
    if constexpr (R == Reduce::kMax) {
      if (count == 0) update([](simd::Floats) DISPATCH_LAMBDA { return simd::zero(); });
    } else {
      if constexpr (is_quantized(S)) {
        const simd::Floats bias = biases_.bias();
        update([&](simd::Floats sum) DISPATCH_LAMBDA { return simd::add(sum, bias); });
      }
      if (mean && count > 1) {
        const simd::Floats divisor = simd::splat(static_cast<float>(count));
        update([&](simd::Floats sum) DISPATCH_LAMBDA { return simd::div(sum, divisor); });
      }
    }
    unroll<kAdjacent>([&](auto position) DISPATCH_LAMBDA {
      simd::store(out + position * kLanes, in_lane_order<S, kAdjacent>(position, lanes_[position]));
    });
    if constexpr (E > Edge::kWhole) {
      // Only codes smaller than a byte can end part of the way through the last piece.
      const int lanes = bits_of(S) < 8 ? last.lanes : kPieceLanes;
      if constexpr (E == Edge::kShort)
        store_lanes(out, lanes_[0], last.offset ? kPieceLanes : lanes);
      store_lanes(out + last.column, lanes_[kVectors - 1], lanes);
    }
  }

 private:
  static constexpr int kAdjacent = E == Edge::kShort ? 0 : E == Edge::kOverlap ? Size - 1 : Size;
  static constexpr int kPieceLanes = E == Edge::kShort ? Size * 8 / bits_of(S) : kLanes;

  template <class Change>
  DISPATCH_INLINE void update(Change change) {
    unroll<kVectors>([&](auto position)
                         DISPATCH_LAMBDA { lanes_[position] = change(lanes_[position]); });
  }

  simd::Floats lanes_[kVectors];
  simd::Affine<S> biases_{};
};

template <Storage S, int Size, Edge E>
DISPATCH_INLINE void prefetch_tile(const Rows& rows, uint64_t index, int64_t last_byte) {
  const uintptr_t start = opaque(reinterpret_cast<uintptr_t>(rows.values) + index * rows.stride);
  unroll<E == Edge::kShort ? 1 : ceil_div(Size * vector_bytes(S), kCacheLine)>(
      [&](int line) DISPATCH_LAMBDA { prefetch(start + line * kCacheLine); });
  if constexpr (E != Edge::kLine) prefetch(start + last_byte);
  if constexpr (is_quantized(S))
    prefetch(start + params_offset<S>(rows, index) + param_bytes(S) - 1);
}

// `Size` counts vectors, or for a short row the bytes in each of its two pieces.
template <Storage S, class Index, Reduce R, int Size, Edge E>
bool pool_tile(const Tile& tile, const Bags& bags, int64_t first, int64_t last, Output<float> out) {
  // Copies, since a store to `out` could alias the originals as far as the compiler knows.
  const Rows rows = tile.rows;
  const LastVector last_vector = tile.last;
  const void* const indices = bags.indices.data;
  const auto* const weights = static_cast<const uint8_t*>(bags.weights);
  const void* const later_indices = reinterpret_cast<const void*>(
      reinterpret_cast<uintptr_t>(indices) + tile.prefetch * sizeof(Index));
  const int64_t prefetch_end = tile.prefetch ? bags.indices.count - tile.prefetch : 0;
  const int64_t last_byte =
      E <= Edge::kWhole ? Size * vector_bytes(S) - 1 : last_vector.offset + last_vector.bytes - 1;
  const Bags own = bags;
  const bool mean = tile.mean;

  int64_t begin = own.edge(first);
  if (!own.holds(begin, begin)) return false;
  for (int64_t bag = first; bag < last; ++bag) {
    const int64_t end = own.edge(bag + 1);
    if (unlikely(end < begin || end > own.indices.count)) return false;
    BagAccumulator<S, R, Size, E> accumulator;
    // `opaque` keeps GCC to one counter, and from indexed loads, which cost Intel cores more.
    for (int64_t position = begin; position < end; position = opaque(position + 1)) {
      const int64_t index = read_once<Index>(indices, position);
      if (unlikely(static_cast<uint64_t>(index) >= static_cast<uint64_t>(rows.count))) return false;
      if (__builtin_expect(position < prefetch_end, 1)) {
        prefetch_tile<S, Size, E>(rows, read_once<Index>(later_indices, position), last_byte);
      }
      const uint8_t* row = opaque(rows.values + index * rows.stride);
      const auto* params = reinterpret_cast<const uint8_t*>(reinterpret_cast<uintptr_t>(row) +
                                                            params_offset<S>(rows, index));
      accumulator.add(row, params, R == Reduce::kWeighted ? read<float>(weights + 4 * position) : 1,
                      last_vector);
    }
    accumulator.store(out.data, end - begin, mean, last_vector);
    out.data += out.stride;
    begin = end;
  }
  return true;
}

}  // namespace dispatch
