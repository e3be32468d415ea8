// A strip of decoded rows times many queries, on the tiles of the matrix products.
#pragma once

#include "search/ranking.h"

namespace dispatch::search {

// Rows of values are zero up to a multiple of this, which is what is turned into bytes at once.
constexpr int64_t kBytesAtOnce = 4 * kLanes;

// Both write each row's products with the ranking's unit queries to a row of `products`. `lengths`
// has each row's length in a lane.
class FloatStrips {
 public:
  FloatStrips(const Ranking& ranking, int64_t dim, Vectors values, Vectors products);

  void multiply(int rows, int64_t n0, simd::Floats lengths) const;

 private:
  int64_t columns_;
  Scratch panels_;
  gemm::Tiles tiles_{};
};

// Rounds both sides to bytes, which are multiplied two to four times as fast. Each product is
// raised by the most that this rounding can take from it.
class ByteStrips {
 public:
  ByteStrips(const Ranking& ranking, int64_t dim, Vectors values, Vectors products,
             const gemm::TileSet& set);

  void multiply(int rows, int64_t n0, simd::Floats lengths) const;

 private:
  // Returns each row's step in a lane.
  simd::Floats round_rows(int rows) const;

  const gemm::TileSet& set_;
  int64_t width_, columns_;
  Vectors values_, products_;
  VectorBlock codes_;
  // For each query: its step, the length of what rounding took from it, and its int32 term.
  VectorBlock by_query_;
  Scratch panels_;
  gemm::Tiles tiles_{};
};

}  // namespace dispatch::search
