// The register-tiled loop, over the `Lanes` of plugins/common/README.md. Each sum takes its
// terms in the order of K, so no tile, block size or thread count changes a bit of the result.
#pragma once

#include "gemm/tile.h"

namespace dispatch::gemm {

// Along a panel this is eight steps ahead; along a row of an unpacked `b`, a later tile.
constexpr int kPrefetchBytes = 512;

// From the first column of a panel to a vector, which may lie in a later panel.
template <class Lanes>
DISPATCH_INLINE int64_t vector_offset(int64_t vector, int64_t panel) {
  return vector / kPanelVectors * panel + vector % kPanelVectors * Lanes::kVectorBytes;
}

template <class Lanes>
constexpr int kFactorBytes =
    Lanes::kFactors == Factors::kWidened || Lanes::kFactors == Factors::kByRuns ? 8 : 4;

template <class Lanes, int Rows, int Vectors>
class TileSums {
 public:
  DISPATCH_INLINE TileSums(uint8_t* c, int64_t stride, bool resumes) {
    // The next tile's sums, which it would otherwise wait for.
    walk(c, stride, [](Sum&, uint8_t* place) DISPATCH_LAMBDA {
      prefetch(reinterpret_cast<uintptr_t>(place) + Vectors * kSumVector);
    });
    if (resumes) {
      walk(c, stride, [](Sum& sum, uint8_t* place) DISPATCH_LAMBDA { sum = Lanes::load(place); });
    } else {
      each([&](int row, int vector) DISPATCH_LAMBDA { sums_[row][vector] = Lanes::zero(); });
    }
  }

  DISPATCH_INLINE void step(const uint8_t* a, int64_t a_stride, const uint8_t* b, int64_t panel) {
    const auto address = [&](int vector)
                             DISPATCH_LAMBDA { return b + vector_offset<Lanes>(vector, panel); };
    if constexpr (Rows > 1) {
      unroll<ceil_div(Vectors, kPanelVectors)>([&](int index) DISPATCH_LAMBDA {
        const auto ahead =
            reinterpret_cast<uintptr_t>(address(index * kPanelVectors)) + kPrefetchBytes;
        prefetch(ahead);
        if (Lanes::kFactors == Factors::kByRuns) prefetch(ahead + kCacheLine);
      });
    }
    unroll<Lanes::kPhases>([&](auto phase) DISPATCH_LAMBDA {
      const auto factor = [&](int row)
                              DISPATCH_LAMBDA { return Lanes::factor(a + row * a_stride, phase); };
      const auto columns = [&](int vector)
                               DISPATCH_LAMBDA { return Lanes::columns(address(vector), phase); };
      const auto add = [&](int row, int vector, auto left, auto right) DISPATCH_LAMBDA {
        sums_[row][vector] = Lanes::multiply_add(left, right, sums_[row][vector]);
      };
      // The shorter side stays in registers while the longer one passes through.
      if constexpr (Vectors <= Rows) {
        decltype(columns(0)) held[Vectors];
        unroll<Vectors>([&](int vector) DISPATCH_LAMBDA { held[vector] = columns(vector); });
        unroll<Rows>([&](int row) DISPATCH_LAMBDA {
          const auto next = factor(row);
          if constexpr (Vectors == 2 && Lanes::kTakesPairs) {
            Lanes::multiply_add(next, held, sums_[row]);
          } else {
            unroll<Vectors>([&](int vector)
                                DISPATCH_LAMBDA { add(row, vector, next, held[vector]); });
          }
        });
      } else {
        decltype(factor(0)) held[Rows];
        unroll<Rows>([&](int row) DISPATCH_LAMBDA { held[row] = factor(row); });
        unroll<Vectors>([&](int vector) DISPATCH_LAMBDA {
          const auto next = columns(vector);
          unroll<Rows>([&](int row) DISPATCH_LAMBDA { add(row, vector, held[row], next); });
        });
      }
    });
  }

  DISPATCH_INLINE void finish(const Tiles& tiles, int64_t offset) {
    if (const uint8_t* terms = tiles.column_terms) {
      change([&](Sum sum, int, int vector) DISPATCH_LAMBDA {
        return Lanes::add(sum, Lanes::load(terms + offset + vector * kSumVector));
      });
    }
    if constexpr (Lanes::kIsFloat) {
      if (tiles.relu) change([&](Sum sum, int, int) DISPATCH_LAMBDA { return Lanes::relu(sum); });
    } else if (const int32_t* terms = tiles.a.row_terms) {
      change([&](Sum sum, int row, int)
                 DISPATCH_LAMBDA { return Lanes::add(sum, Lanes::splat(terms[row])); });
    }
    walk(tiles.c + offset, tiles.c_stride,
         [](Sum& sum, uint8_t* place) DISPATCH_LAMBDA { Lanes::store(place, sum); });
  }

 private:
  using Sum = typename Lanes::Sum;
  static constexpr int kSumVector = kVectorColumns * kSumBytes;

  template <class Body>
  static DISPATCH_INLINE void each(Body body) {
    unroll<Rows * Vectors>([&](int at) DISPATCH_LAMBDA { body(at / Vectors, at % Vectors); });
  }

  // One moving pointer. The compiler would compute every address up front, and spill them.
  template <class Body>
  DISPATCH_INLINE void walk(uint8_t* c, int64_t stride, Body body) {
    each([&](int row, int vector) DISPATCH_LAMBDA {
      if (vector == 0) c = opaque(row == 0 ? c : c + stride);
      body(sums_[row][vector], c + vector * kSumVector);
    });
  }

  template <class Change>
  DISPATCH_INLINE void change(Change to) {
    each([&](int row, int vector)
             DISPATCH_LAMBDA { sums_[row][vector] = to(sums_[row][vector], row, vector); });
  }

  Sum sums_[Rows][Vectors];
};

template <class Lanes, int Rows, int Vectors>
void multiply_tiles(const Tiles& tiles) {
  constexpr int64_t kTileBytes = Vectors * kVectorColumns * kSumBytes;
  const int64_t a_stride = tiles.a.stride, b_step = tiles.b.step, panel = tiles.b.panel;
  for (int64_t tile = 0; tile < tiles.count; ++tile) {
    const int64_t vector = tile * Vectors;
    const uint8_t* a = tiles.a.data;
    const uint8_t* b = tiles.b.data + vector_offset<Lanes>(vector, panel);
    TileSums<Lanes, Rows, Vectors> sums(tiles.c + tile * kTileBytes, tiles.c_stride, tiles.resumes);
    const auto step = [&](int ahead) DISPATCH_LAMBDA {
      sums.step(a + ahead * kFactorBytes<Lanes>, a_stride, b, panel);
      b = opaque(b + b_step);
    };
    int64_t left = tiles.steps;
    if constexpr (Lanes::kUnroll > 1) {
      for (; left >= Lanes::kUnroll; left -= Lanes::kUnroll) {
        unroll<Lanes::kUnroll>(step);
        a += Lanes::kUnroll * kFactorBytes<Lanes>;
      }
    }
    for (; left > 0; --left, a += kFactorBytes<Lanes>) step(0);
    sums.finish(tiles, tile * kTileBytes);
  }
}

template <class Lanes, int Width, int Rows>
constexpr Microkernel microkernel() {
  constexpr int kMostRows = (Lanes::kIsFloat ? kFloatProductRows : kInt8ProductRows)[Width];
  // A step by runs holds twice the factors and columns.
  constexpr bool kFits = Lanes::kFactors != Factors::kByRuns || (Rows << Width) <= 8;
  if constexpr (Rows <= kMostRows && kFits) return multiply_tiles<Lanes, Rows, 1 << Width>;
  return nullptr;
}

template <class Lanes, int... Slots>
constexpr TileSet tile_set(std::integer_sequence<int, Slots...>) {
  constexpr int kRows = TileSet::kMaxRows;
  return {{microkernel<Lanes, Slots / kRows, Slots % kRows + 1>()...},
          Lanes::kVectorBytes,
          kFactorBytes<Lanes>,
          Lanes::kFactors};
}

template <class Lanes>
constexpr TileSet kTileSet =
    tile_set<Lanes>(std::make_integer_sequence<int, TileSet::kWidths * TileSet::kMaxRows>{});

}  // namespace dispatch::gemm
