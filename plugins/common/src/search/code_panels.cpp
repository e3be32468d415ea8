// Queries multiply the codes of a panel of rows, which is transposed to have a row in each lane.
#include "search/code_bounds.h"
#include "search/estimator.h"

namespace dispatch::search {
namespace {

using namespace simd;

// With more queries it pays to unpack a panel once.
constexpr int64_t kMostWhilePacked = 3 * kMostPackedQueries;

template <Storage S>
class CodePanels : public Estimator {
 public:
  CodePanels(const Rows& table, const CodeTiles& tiles, Ranking& ranking)
      : table_(table),
        tiles_(tiles),
        ranking_(ranking),
        words_(ceil_div(table.dim * kBits, 32)),
        is_packed_(ranking.count() <= (kBits < 8 ? kMostWhilePacked : kMostPackedQueries)),
        tries_range_(ranking.count() <= kMostWhilePacked && !ranking.needs_squares()),
        bounds_(table, tiles, ranking, false),
        panel_(round_up(words_, kLanes)),
        unpacked_(is_packed_ || kBits == 8 ? 0 : words_ * kFields),
        sums_(ranking.count()) {
    // Tiles of about one size, since small ones are slow.
    const int64_t most = is_packed_ ? kMostPackedQueries : tiles.most_queries;
    const int64_t count = ceil_div(ranking.count(), most), bytes = kPanelRows * table.stride;
    tile_queries_ = ceil_div(ranking.count(), count);
    // Memory is kept busy only if it is asked for rows all the time, so the tiles do their share.
    if (!is_packed_) return;
    tile_step_ = std::min<int64_t>(sizeof(Words), bytes / (count + 1) / words_);
    fetched_first_ = ceil_div(bytes - tile_step_ * words_ * count, kPanelVectors);
  }

  void estimate(RowList rows) override {
    for (int at = 0; at < rows.count; at += kPanelRows) {
      const RowList list = rows.part(at, kPanelRows);
      multiply_panel(list);
      // For a few queries, the range of the codes alone rules out most rows.
      if (!tries_range_ || any_in_range()) compare(list);
    }
  }

 private:
  static constexpr int kBits = bits_of(S), kFields = 8 / kBits;
  static constexpr Storage kParams = param_bytes(S) == 8 ? Storage::kF32 : Storage::kF16;
  static constexpr int kParamBytes = param_bytes(S) / 2;

  void multiply_panel(RowList list) {
    Ahead ahead = rows_ahead(table_, list, kPanelRows, tile_step_);
    const VectorBlock& factors = bounds_.queries.factors;
    for (int vector = 0; vector < kPanelVectors; ++vector) {
      if (ahead.step) {
        for (int64_t at = 0; at < fetched_first_; at += kCacheLine) prefetch(ahead.next + at);
        ahead.next += fetched_first_;
      }
      take_params(list, vector);
      gather(list, vector);
    }
    const bool unpacks = !unpacked_.empty();
    if (unpacks) unpack();
    const CodeTile* tiles = is_packed_ ? tiles_.packed : tiles_.unpacked;
    for (int64_t first = 0; first < ranking_.count(); first += tile_queries_) {
      tiles[std::min(tile_queries_, ranking_.count() - first) - 1](
          unpacks ? unpacked_.data() : panel_.data(), unpacks ? words_ * kFields : words_,
          reinterpret_cast<const uint8_t*>(factors.row(first)), 4 * factors.stride, &sums_[first],
          ahead);
      ahead.next += ahead.step * words_;
    }
  }

  DISPATCH_INLINE void take_params(RowList list, int vector) {
    const uint8_t* const first = table_.params;
    const int64_t stride = table_.params_stride;
    unroll<kLanes>([&](int row) DISPATCH_LAMBDA {
      const uint8_t* params = first + list.numbers[vector * kLanes + row] * stride;
      std::memcpy(scales_[vector] + row * kParamBytes, params, kParamBytes);
      std::memcpy(biases_[vector] + row * kParamBytes, params + kParamBytes, kParamBytes);
    });
  }

  // Transposes a vector of rows into the panel, as words. Bits past the last code become 0.
  void gather(RowList list, int vector) {
    const Rows table = table_;
    const uint8_t* rows[kLanes];
    unroll<kLanes>([&](int row) DISPATCH_LAMBDA {
      rows[row] = table.values + list.numbers[vector * kLanes + row] * table.stride;
    });
    Words* const panel = panel_.data();
    const int64_t whole = table.dim * kBits / 32;
    const auto move = [&](int64_t first, auto load_words) DISPATCH_LAMBDA {
      Floats square[kLanes];
      unroll<kLanes>([&](int row)
                         DISPATCH_LAMBDA { square[row] = load_words(rows[row] + 4 * first); });
      transpose(square);
      unroll<kLanes>([&](int at)
                         DISPATCH_LAMBDA { panel[first + at].of[vector] = as_ints(square[at]); });
    };
    if (whole >= kLanes) {
      // The last square may overlap the one before.
      for (int64_t first = 0; first < whole; first += kLanes) {
        move(std::min(first, whole - kLanes),
             [](const uint8_t* at) DISPATCH_LAMBDA { return load(at); });
      }
    } else if (whole > 0) {
      move(0, [&](const uint8_t* at) DISPATCH_LAMBDA {
        return Decoder<Storage::kF32>::partial(at, 4 * static_cast<int>(whole & (kLanes - 1)));
      });
    }
    if (const int bits = table.dim * kBits % 32) {
      uint32_t last[kLanes];
      for (int row = 0; row < kLanes; ++row) {
        last[row] = read_up_to_8(rows[row] + 4 * whole, (bits + 7) / 8) & ((1u << bits) - 1);
      }
      panel[whole].of[vector] = as_ints(load(last));
    }
  }

  void unpack() {
    const Words* const panel = panel_.data();
    Words* const steps = unpacked_.data();
    for (int64_t word = 0, words = words_; word < words; ++word) {
      unroll<kFields * kPanelVectors>([&](auto at) DISPATCH_LAMBDA {
        constexpr int kField = decltype(at)::value / kPanelVectors;
        steps[word * kFields + kField].of[at % kPanelVectors] =
            field_of<kBits, kField>(panel[word].of[at % kPanelVectors]);
      });
    }
  }

  DISPATCH_INLINE RowGrids grids_of(int vector) const {
    return {Decoder<kParams>::one(scales_[vector]), Decoder<kParams>::one(biases_[vector])};
  }

  // Rows past the end of the list may pass too.
  DISPATCH_INLINE bool any_in_range() const {
    for (int64_t query = 0; query < ranking_.count(); ++query) {
      bool passes = false;
      unroll<kPanelVectors>([&](int vector) DISPATCH_LAMBDA {
        passes |= any_passes(bounds_.by_range(query, grids_of(vector), sums_[query].of[vector]),
                             splat(ranking_.bars()[query]));
      });
      if (passes) return true;
    }
    return false;
  }

  void compare(RowList list) {
    Words moments[2];
    tiles_.moments(panel_.data(), words_, moments);
    const Words* const sums = sums_.data();
    for (int vector = 0; vector * kLanes < list.count; ++vector) {
      bounds_.compare<kBits>(list.part(vector * kLanes, kLanes), grids_of(vector),
                             moments[0].of[vector], moments[1].of[vector],
                             [&](int64_t query) DISPATCH_LAMBDA { return sums[query].of[vector]; });
    }
  }

  const Rows& table_;
  const CodeTiles& tiles_;
  Ranking& ranking_;
  int64_t words_, tile_queries_, tile_step_ = 0, fetched_first_ = 0;
  bool is_packed_, tries_range_;
  const CodeBounds bounds_;
  std::vector<Words> panel_, unpacked_, sums_;
  uint8_t scales_[kPanelVectors][kLanes * kParamBytes],
      biases_[kPanelVectors][kLanes * kParamBytes];
};

}  // namespace

std::unique_ptr<Estimator> code_panel_estimator(const Rows& table, const Tuning& tuning,
                                                Ranking& ranking) {
  std::unique_ptr<Estimator> made;
  with_storage(table.storage, [&](auto storage) {
    if constexpr (is_quantized(decltype(storage)::value)) {
      made = std::make_unique<CodePanels<decltype(storage)::value>>(table, *tuning.code_tiles,
                                                                    ranking);
    }
  });
  return made;
}

}  // namespace dispatch::search
