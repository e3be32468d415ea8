// Which tile kernels are built, and where each serves. Only the generated files include it.
#pragma once

#include "bags/tile_kernel.h"

namespace dispatch {

template <Storage S, class Index, Reduce R, Codes C, Cache To>
class FamilyOf {
 public:
  template <int Widest>
  static constexpr TileFamily up_to() {
    static_assert(Widest >= kRun, "a tile in isa.toml is narrower than its decoder's run");
    return family(std::make_integer_sequence<int, Widest>{},
                  std::make_integer_sequence<int, kPieceSizes>{});
  }

 private:
  static constexpr int kRun = CodecOf<S, C>::kRun;

  template <int... Sizes, int... Pieces>
  static constexpr TileFamily family(std::integer_sequence<int, Sizes...>,
                                     std::integer_sequence<int, Pieces...>) {
    return {To,
            sizeof...(Sizes),
            kRun,
            {short_kernel<1 << Pieces>()...},
            {nullptr, kernel<Sizes + 1, Edge::kWhole>()...},
            {nullptr, kernel<Sizes + 1, Edge::kOverlap>()...}};
  }

  template <int Size, Edge E>
  static constexpr TileKernel kernel() {
    // A whole edge is worth its own kernel at the usual widths; elsewhere the other stands in.
    constexpr int kUsual = std::max(kRun, S == Storage::kF32 ? 2 : 4);
    if constexpr (E == Edge::kWhole && Size % kUsual != 0) {
      return nullptr;
    } else {
      // Subnormals gain nothing without a whole run.
      constexpr bool kHasRun = Size - (E != Edge::kWhole) >= kRun;
      return pool_tile < S, Index, R, Size, E, kHasRun ? C : Codes::kConverted, To > ;
    }
  }

  template <int Bytes>
  static constexpr TileKernel short_kernel() {
    if constexpr (bits_of(S) / 8 <= Bytes && Bytes < vector_bytes(S))
      return pool_tile<S, Index, R, Bytes, Edge::kShort, Codes::kConverted, To>;
    return nullptr;
  }
};

}  // namespace dispatch
