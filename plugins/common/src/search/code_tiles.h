// Multiplying a table's codes by queries of one byte, over the `Lanes` that the README of
// plugins/common describes. A panel has one row in each lane, so no sum is taken across lanes.
#pragma once

#include <algorithm>
#include <array>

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

struct RowSums {
  simd::Ints products, moments[2];
  uint16_t scales[kLanes], biases[kLanes];
};

// One query is not worth a panel. This takes kLanes rows as they lie, a vector at a time, of which
// the last may overlap. `factors` has a vector for each of a vector's 8 / bits fields. The rows
// must suit it, and a query's products must fit any int16 sums.
using RowTile = void (*)(const Rows& table, const int64_t* numbers, const float* factors,
                         RowSums& sums, Ahead ahead);

// Whole bytes, a vector at least, and few enough for int16 to hold the squares of its share.
constexpr bool suits_row_tile(int64_t dim, int bits) {
  const int64_t top = (1 << bits) - 1, vectors = ceil_div(dim * bits, 32 * kLanes);
  return bits < 8 && dim * bits % 8 == 0 && dim * bits >= 32 * kLanes &&
         vectors * 16 / bits * top * top <= INT16_MAX;
}

struct CodeTiles {
  // Without moments and with. Null for 8 bits.
  RowTile rows[2];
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

constexpr uint32_t kEachByte = 0x01010101;

template <int Bits, int Field>
DISPATCH_INLINE simd::Ints field_of(simd::Ints words,
                                    simd::Ints mask = simd::splat_int(kEachByte *
                                                                      ((1 << Bits) - 1))) {
  if constexpr (Field > 0) words = simd::shift_right<Field * Bits>(words);
  if constexpr (Bits == 8) return words;
  return simd::bit_and(words, mask);
}

// sums[i] is the sum over all steps of the codes times factor(step, i, codes). Each word gives
// `Fields` steps, whose codes are codes_of(word, field).
template <class Lanes, int Bits, int Fields, int Count, bool Fetches, class Codes, class Factor>
DISPATCH_INLINE void sum_products(const Words* panel, int64_t words, Words* sums, Codes codes_of,
                                  Factor factor, Ahead ahead = {}) {
  // Few sums would each wait for their last addition.
  constexpr int kChains = Count * kPanelVectors < kLanes / 2 && Fields > 1 ? 2 : 1;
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
          DISPATCH_LAMBDA { return which == 0 ? codes : simd::splat_int(kEachByte); });
}

// A vector that starts so many bytes before the middle masks the codes of all but its first ones.
template <int Bits>
constexpr auto kFieldMasks = [] {
  std::array<uint8_t, 2 * sizeof(simd::Ints)> masks{};
  for (size_t at = masks.size() / 2; at < masks.size(); ++at) masks[at] = (1 << Bits) - 1;
  return masks;
}();

// Rows of 4 bits wait for memory, which is fastest when few of them are read side by side.
template <class Lanes, int Bits, bool HasMoments>
void multiply_rows(const Rows& given, const int64_t* numbers, const float* factors, RowSums& out,
                   Ahead ahead) {
  using namespace simd;
  constexpr int kFields = 8 / Bits, kVector = sizeof(Ints);
  constexpr int kKinds = HasMoments ? 3 : 1, kRows = HasMoments                ? 2
                                                     : Bits == 4 || kLanes > 8 ? 4
                                                                               : kLanes;
  const Rows table = given;
  const uint64_t bytes = static_cast<uint64_t>(table.dim) / kFields, last = bytes - kVector;
  const Ints mask = splat_int(kEachByte * ((1 << Bits) - 1));
  const Ints last_mask = as_ints(load(&kFieldMasks<Bits>[kVector - -bytes % kVector]));
  const int64_t step = ahead.step / (kLanes / kRows), to_params = table.params - table.values;
  Floats wide[kKinds][kLanes];
  unroll<kLanes / kRows>([&](int group) DISPATCH_LAMBDA {
    const uint8_t* rows[kRows];
    Ints sums[kRows][kKinds];
    unroll<kRows>([&](int row) DISPATCH_LAMBDA {
      rows[row] = opaque(table.values + numbers[group * kRows + row] * table.stride);
      unroll<kKinds>([&](int kind) DISPATCH_LAMBDA { sums[row][kind] = splat_int(0); });
    });
    const auto add_vector = [&](uint64_t at, uint64_t offset, Ints kept) DISPATCH_LAMBDA {
      unroll<kRows * kVector / kCacheLine + 1>(
          [&](int line) DISPATCH_LAMBDA { prefetch(ahead.next + line * kCacheLine); });
      ahead.next += step;
      const uint8_t* const own = reinterpret_cast<const uint8_t*>(factors) + at * kFields;
      Ints words[kRows];
      unroll<kRows>([&](int row)
                        DISPATCH_LAMBDA { words[row] = as_ints(load(rows[row] + offset)); });
      if (kRows <= 4) __asm__ volatile("" ::: "memory");  // Or GCC loads them for each field.
      unroll<kRows>([&](int row) DISPATCH_LAMBDA {
        Ints by_byte = splat_int(0);
        unroll<kFields>([&](auto field) DISPATCH_LAMBDA {
          const Ints codes = field_of<Bits, field()>(words[row], kept);
          sums[row][0] =
              Lanes::multiply_add(codes, as_ints(load(own + field * kVector)), sums[row][0]);
          if constexpr (HasMoments) sums[row][1] = Lanes::multiply_add(codes, codes, sums[row][1]);
          by_byte = add(by_byte, codes);
        });
        if constexpr (HasMoments)
          sums[row][2] = Lanes::multiply_add(splat_int(kEachByte), by_byte, sums[row][2]);
      });
    };
    uint64_t at = 0;
    for (; at < last; at = opaque(at + kVector)) add_vector(at, at, mask);
    add_vector(at, last, last_mask);
    unroll<kRows>([&](int row) DISPATCH_LAMBDA {
      const int lane = group * kRows + row;
      unroll<kKinds>([&](int kind) DISPATCH_LAMBDA {
        wide[kind][lane] = to_floats(Lanes::widen(sums[row][kind]));
      });
      out.scales[lane] = read<uint16_t>(rows[row] + to_params);
      out.biases[lane] = read<uint16_t>(rows[row] + to_params + 2);
    });
  });
  unroll<kKinds>([&](int kind) DISPATCH_LAMBDA {
    (kind ? out.moments[kind - 1] : out.products) = round_to_int(sum_of_each(wide[kind]));
  });
}

template <class Lanes, class Small, int Bits, int... Counts>
constexpr CodeTiles code_tiles_of(std::integer_sequence<int, Counts...>) {
  return {{Bits < 8 ? multiply_rows<Small, std::min(Bits, 4), false> : nullptr,
           Bits < 8 ? multiply_rows<Small, std::min(Bits, 4), true> : nullptr},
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
