// Multiplying a table's codes by queries of one byte, over the `Lanes` that the README of
// plugins/common describes. A panel has one row in each lane, so no sum is taken across lanes.
#pragma once

#include <algorithm>

#include "bits.h"
#include "rows/storage.h"

namespace dispatch::search {

constexpr int kPanelVectors = 2, kPanelRows = kPanelVectors * kLanes;
constexpr int kMostPackedQueries = 4, kMostTileQueries = 8;

// Four bytes of each row of a panel.
struct Words {
  simd::Ints of[kPanelVectors];
};

// Later rows, of which a small tile fetches `step` bytes in each turn: about as many as it reads.
struct Ahead {
  uintptr_t next;
  int64_t step;
};

// A word of packed codes takes 8 / bits steps. Step f has the f-th code of each of its bytes, and
// a query has four bytes for each step. `sums` gets a Words for each query.
using CodeTile = void (*)(const Words* panel, int64_t words, const uint8_t* queries, int64_t stride,
                          Words* sums, Ahead ahead);

// One query is not worth a panel. This takes kLanes rows as they lie, a vector at a time, of which
// the last may overlap. `factors` has a vector for each of a vector's 8 / bits fields.
using RowTile = void (*)(const Rows& table, const int64_t* numbers, const float* factors,
                         simd::Ints* sums, Ahead ahead);

struct CodeTiles {
  RowTile rows;  // Null for 8 bits, where one query is bound by memory anyway.
  // By queries - 1. The second kind takes a panel with one code to a byte.
  CodeTile packed[kMostPackedQueries], unpacked[kMostTileQueries];
  // Each row's sum of its codes' squares, and of its codes. Of 8 bits it takes only the high 4.
  void (*moments)(const Words* panel, int64_t words, Words* sums);
  int most_queries;    // Of an `unpacked` tile.
  int largest_factor;  // Of a query.
  int offset;          // It is taken from each code.
  // If not 0, so many steps are summed in int16, with two bytes of each word to a sum.
  int narrow_steps;
};

// As long a run as fits int16 with most queries at full size.
constexpr int narrow_steps(int bits) { return 720 / ((1 << bits) - 1); }

template <int Bits, int Field>
DISPATCH_INLINE simd::Ints field_of(simd::Ints words) {
  if constexpr (Field > 0) words = simd::shift_right<Field * Bits>(words);
  if constexpr (Bits == 8) return words;
  return simd::bit_and(words, simd::splat_int(0x01010101u * ((1 << Bits) - 1)));
}

// sums[i] is the sum over all steps of the codes times factor(step, i, codes). Each word gives
// `Fields` steps, whose codes are codes_of(word, field).
template <class Lanes, int Bits, int Fields, int Count, bool Fetches, class Codes, class Factor>
DISPATCH_INLINE void sum_products(const Words* panel, int64_t words, Words* sums, Codes codes_of,
                                  Factor factor, Ahead ahead = {}) {
  // Few sums would each wait for their last addition.
  constexpr int kChains = Count == 1 && Fields > 1 ? 2 : 1;
  const int64_t run = Lanes::kIsNarrow ? narrow_steps(Bits) / Fields : words;
  for (int64_t first = 0; first < words; first += run) {
    Words partials[kChains * Count];
    unroll<kChains * Count * kPanelVectors>([&](int at) DISPATCH_LAMBDA {
      partials[at / kPanelVectors].of[at % kPanelVectors] = simd::splat_int(0);
    });
    const int64_t end = std::min(words, first + run);
    for (int64_t word = first; word < end; ++word, ahead.next += ahead.step) {
      unroll<Fetches ? sizeof(Words) / kCacheLine : 0>(
          [&](int line) DISPATCH_LAMBDA { prefetch(ahead.next + line * kCacheLine); });
      unroll<Fields>([&](auto field) DISPATCH_LAMBDA {
        constexpr int kField = decltype(field)::value;
        simd::Ints codes[kPanelVectors];
        unroll<kPanelVectors>([&](int vector) DISPATCH_LAMBDA {
          codes[vector] = codes_of(panel[word].of[vector], field);
        });
        unroll<Count * kPanelVectors>([&](int at) DISPATCH_LAMBDA {
          const int which = at / kPanelVectors, vector = at % kPanelVectors;
          simd::Ints& sum = partials[kField % kChains * Count + which].of[vector];
          sum = Lanes::multiply_add(codes[vector],
                                    factor(word * Fields + kField, which, codes[vector]), sum);
        });
      });
    }
    unroll<kChains * Count * kPanelVectors>([&](int at) DISPATCH_LAMBDA {
      const int which = at / kPanelVectors, vector = at % kPanelVectors;
      const simd::Ints wide = Lanes::widen(partials[which].of[vector]);
      simd::Ints& sum = sums[which % Count].of[vector];
      sum = first == 0 && which < Count ? wide : simd::add(sum, wide);
    });
  }
}

template <class Lanes, int Bits, int Packing, int Queries>
void multiply_codes(const Words* panel, int64_t words, const uint8_t* queries, int64_t stride,
                    Words* sums, Ahead ahead) {
  sum_products<Lanes, Bits, 8 / Packing, Queries, Packing == Bits && Queries <= kMostPackedQueries>(
      panel, words, sums,
      [](simd::Ints word, auto field) DISPATCH_LAMBDA { return field_of<Packing, field()>(word); },
      [&](int64_t step, int query, simd::Ints) DISPATCH_LAMBDA {
        return simd::as_ints(simd::broadcast(queries + query * stride + 4 * step));
      },
      ahead);
}

template <class Lanes, int Bits>
void sum_moments(const Words* panel, int64_t words, Words* sums) {
  constexpr int kTaken = std::min(Bits, 4);
  sum_products<Lanes, kTaken, 8 / Bits, 2, false>(
      panel, words, sums,
      [](simd::Ints word, auto field)
          DISPATCH_LAMBDA { return field_of<kTaken, Bits == 8 ? 1 : field()>(word); },
      [](int64_t, int which, simd::Ints codes)
          DISPATCH_LAMBDA { return which == 0 ? codes : simd::splat_int(0x01010101); });
}

template <class Lanes, int Bits>
void multiply_rows(const Rows& table, const int64_t* numbers, const float* factors,
                   simd::Ints* sums, Ahead ahead) {
  using namespace simd;
  constexpr int kFields = 8 / Bits, kVector = sizeof(Ints), kLines = kLanes * kVector / kCacheLine;
  // So many vectors fit int16 with any query.
  constexpr int kSafe = INT16_MAX / (2 * Lanes::kLargestFactor * ((1 << Bits) - 1)) / kFields;
  const int64_t bytes = ceil_div(table.dim, kFields),
                run = Lanes::kIsNarrow ? kSafe * kVector : bytes;
  const uint8_t* rows[kLanes];
  unroll<kLanes>([&](int row)
                     DISPATCH_LAMBDA { rows[row] = table.values + numbers[row] * table.stride; });
  Floats total = zero();
  for (int64_t first = 0; first < bytes; first += run) {
    Ints partials[kLanes];
    unroll<kLanes>([&](int row) DISPATCH_LAMBDA { partials[row] = splat_int(0); });
    for (int64_t at = first, end = std::min(bytes, first + run); at < end; at += kVector) {
      const int64_t offset = std::min(at, bytes - kVector);
      prefetch(ahead.next + kLines * kCacheLine);
      unroll<kLanes>([&](int row) DISPATCH_LAMBDA {
        if (row * kVector % kCacheLine == 0) prefetch(ahead.next + row * kVector);
        const Ints words = as_ints(load(rows[row] + offset));
        unroll<kFields>([&](auto field) DISPATCH_LAMBDA {
          partials[row] =
              Lanes::multiply_add(field_of<Bits, field()>(words),
                                  as_ints(load(factors + field * kLanes)), partials[row]);
        });
      });
      ahead.next += ahead.step;
      factors += kFields * kLanes;
    }
    Floats wide[kLanes];
    unroll<kLanes>([&](int row)
                       DISPATCH_LAMBDA { wide[row] = to_floats(Lanes::widen(partials[row])); });
    total = add(total, sum_of_each(wide));
  }
  *sums = round_to_int(total);
}

template <class Lanes, class Small, int Bits, int... Counts>
constexpr CodeTiles code_tiles_of(std::integer_sequence<int, Counts...>) {
  return {Bits < 8 ? multiply_rows<Small, std::min(Bits, 4)> : nullptr,
          {multiply_codes<Lanes, Bits, Bits, 1>, multiply_codes<Lanes, Bits, Bits, 2>,
           multiply_codes<Lanes, Bits, Bits, 3>, multiply_codes<Lanes, Bits, Bits, 4>},
          {multiply_codes<Lanes, Bits, 8, Counts + 1>...},
          sum_moments<Small, Bits>,
          sizeof...(Counts),
          Lanes::kLargestFactor,
          Lanes::kOffset,
          Lanes::kIsNarrow ? narrow_steps(Bits) : 0};
}

// For an ISA's `code_tiles`. `Small` multiplies codes of 2 or 4 bits, and `Bytes` those of 8.
template <class Small, class Bytes, int MostQueries>
const CodeTiles* code_tiles_for(int bits) {
  constexpr auto kCounts = std::make_integer_sequence<int, MostQueries>{};
  static constexpr CodeTiles kTiles[] = {code_tiles_of<Small, Small, 2>(kCounts),
                                         code_tiles_of<Small, Small, 4>(kCounts),
                                         code_tiles_of<Bytes, Small, 8>(kCounts)};
  return kTiles + bits / 4;
}

// What most `Lanes` have: sums in int32, of codes as they are and whole signed bytes.
struct WideLanes {
  static constexpr bool kIsNarrow = false;
  static constexpr int kLargestFactor = 127, kOffset = 0;

  static DISPATCH_INLINE simd::Ints widen(simd::Ints sum) { return sum; }
};

}  // namespace dispatch::search
