// Estimates from a table's own codes, so that fewer bits take less time.
//
// A row is x = t (c - m) + b, where m is its mean code or the middle of their range. A unit query
// is q = s z + e, with z in bytes. So only the rounding of the query leaves any doubt:
//
//   q . x  <=  t s (z . c - m sum z) + b sum q + |t| |c - m| |e|
#include <cmath>

#include "search/estimator.h"
#include "search/rounded_queries.h"

namespace dispatch::search {
namespace {

using namespace simd;

// With more queries it pays to unpack a panel once.
constexpr int64_t kMostWhilePacked = 3 * kMostPackedQueries;
// Covers float32's rounding here, as a share of the sizes of a row's terms.
constexpr float kRounding = 0x1p-19f, kUnderflow = 0x1p-100f;

// A query's factors for a row's sum times its scale, its scale, the value of its code 0, the size
// of its scale and the size of its values.
struct RangeTerms {
  float sum, scale, lowest, spread, size;
};

template <Storage S>
class CodeEstimator : public Estimator {
 public:
  CodeEstimator(const Rows& table, const CodeTiles& tiles, Ranking& ranking)
      : table_(table),
        tiles_(tiles),
        ranking_(ranking),
        words_(ceil_div(table.dim * kBits, 32)),
        is_packed_(ranking.count() <= (kBits < 8 ? kMostWhilePacked : kMostPackedQueries)),
        tries_range_(ranking.count() <= kMostWhilePacked && !ranking.needs_squares()),
        by_rows_(tiles.rows[0] && ranking.count() == 1 && suits_row_tile(table.dim, kBits)),
        queries_(table, tiles, ranking, by_rows_),
        panel_(round_up(words_, kLanes)),
        unpacked_(is_packed_ || kBits == 8 ? 0 : words_ * kFields),
        sums_(ranking.count()) {
    for (size_t at = 0; tries_range_ && at < queries_.terms.size(); ++at)
      ranges_.push_back(range_terms(queries_.terms[at]));
    // Tiles of about one size, since small ones are slow.
    const int64_t most = is_packed_ ? kMostPackedQueries : tiles.most_queries;
    const int64_t count = ceil_div(ranking.count(), most), bytes = kPanelRows * table.stride;
    tile_queries_ = ceil_div(ranking.count(), count);
    // Memory is kept busy only if it is asked for rows all the time, so the tiles do their share.
    if (by_rows_) {
      tile_step_ = kLanes * table.stride / ceil_div(value_bytes(S, table.dim), kVector);
    } else {
      tile_step_ = std::min<int64_t>(sizeof(Words), bytes / (count + 1) / words_);
      fetched_first_ = ceil_div(bytes - tile_step_ * words_ * count, kPanelVectors);
    }
  }

  void estimate(RowList rows) override {
    for (int at = 0; at < rows.count; at += kPanelRows) {
      const RowList list = rows.part(at, kPanelRows);
      Words moments[2];
      by_rows_ ? multiply_rows(list, tries_range_ ? nullptr : moments) : multiply_panel(list);
      // For a few queries, the range of the codes alone rules out most rows.
      if (tries_range_ && !any_may_pass()) continue;
      if (!by_rows_) tiles_.moments(panel_.data(), words_, moments);
      if (by_rows_ && tries_range_) multiply_rows(list, moments);
      compare(list, moments);
    }
  }

 private:
  static constexpr int kBits = bits_of(S), kFields = 8 / kBits, kTop = (1 << kBits) - 1;
  static constexpr int kVector = sizeof(Ints);
  static constexpr float kMiddle = kTop / 2.0f;
  static constexpr Storage kParams = param_bytes(S) == 8 ? Storage::kF32 : Storage::kF16;
  static constexpr int kParamBytes = param_bytes(S) / 2;

  // Rows that lie apart are fetched at once, and leave the tiles nothing to do.
  DISPATCH_INLINE Ahead rows_ahead(RowList list) const {
    const int64_t* later = list.numbers + list.ahead;
    const int64_t spare = table_.stride - value_bytes(S, table_.dim);
    const auto first = reinterpret_cast<uintptr_t>(table_.values + later[0] * table_.stride);
    const bool is_run = later[kPanelRows - 1] - later[0] == kPanelRows - 1;
    if (is_packed_ && is_run && spare >= 0 && spare <= kCacheLine) return {first, tile_step_};
    for (int row = 0; row < kPanelRows; ++row) fetch_row(table_, later[row]);
    return {first, 0};
  }

  void multiply_rows(RowList list, Words* moments) {
    static_assert(kBits == 8 || kParamBytes == sizeof(uint16_t));
    Ahead ahead = rows_ahead(list);
    for (int vector = 0; vector < kPanelVectors; ++vector) {
      RowSums sums;
      tiles_.rows[moments != nullptr](table_, list.numbers + vector * kLanes, queries_.factors.data,
                                      sums, ahead);
      sums_[0].of[vector] = sums.products;
      if (moments) moments[0].of[vector] = sums.moments[0], moments[1].of[vector] = sums.moments[1];
      std::memcpy(scales_[vector], sums.scales, sizeof sums.scales);
      std::memcpy(biases_[vector], sums.biases, sizeof sums.biases);
      if (ahead.step) ahead.next += kLanes * table_.stride;
    }
  }

  void multiply_panel(RowList list) {
    Ahead ahead = rows_ahead(list);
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
          reinterpret_cast<const uint8_t*>(queries_.factors.row(first)),
          4 * queries_.factors.stride, &sums_[first], ahead);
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

  // The bound for a dot product, with m in the middle of the range and each code at an end of it.
  RangeTerms range_terms(const QueryTerms& of) const {
    const float root = std::sqrt(static_cast<float>(table_.dim));
    return {of.step, of.total * kMiddle + of.start * (kMiddle - tiles_.offset), of.total,
            of.residual * kMiddle * root, root * kRounding};
  }

  // Rows past the end of the list may pass too.
  DISPATCH_INLINE bool any_may_pass() const {
    const float* const bars = ranking_.bars();
    Floats scales[kPanelVectors], lowest[kPanelVectors], sizes[kPanelVectors], least[kPanelVectors];
    unroll<kPanelVectors>([&](int vector) DISPATCH_LAMBDA {
      scales[vector] = Decoder<kParams>::one(scales_[vector]);
      lowest[vector] = Decoder<kParams>::one(biases_[vector]);
      sizes[vector] = fma(size_of(scales[vector]), splat(kTop), size_of(lowest[vector]));
      least[vector] = fma(mul(sizes[vector], sizes[vector]), zero(),
                          splat(kUnderflow));  // NaN if they overflow.
    });
    for (size_t query = 0; query < ranges_.size(); ++query) {
      const RangeTerms& of = ranges_[query];
      bool passes = false;
      unroll<kPanelVectors>([&](int vector) DISPATCH_LAMBDA {
        const Floats sum = fma(to_floats(sums_[query].of[vector]), splat(of.sum), splat(of.scale));
        Floats estimates = fma(sizes[vector], splat(of.size), least[vector]);
        estimates = fma(size_of(scales[vector]), splat(of.spread), estimates);
        estimates = fma(scales[vector], sum, fma(lowest[vector], splat(of.lowest), estimates));
        passes |= any_passes(estimates, splat(bars[query]));
      });
      if (passes) return true;
    }
    return false;
  }

  void compare(RowList list, const Words* moments) {
    const float dim = static_cast<float>(table_.dim), root = std::sqrt(dim);
    const QueryTerms* const queries = queries_.terms.data();
    const Words* const sums = sums_.data();
    const float* const bars = ranking_.bars();
    for (int vector = 0; vector * kLanes < list.count; ++vector) {
      const Floats scale = Decoder<kParams>::one(scales_[vector]);
      const Floats lowest = Decoder<kParams>::one(biases_[vector]);
      const Floats size = mul(fma(size_of(scale), splat(kTop), size_of(lowest)), splat(root));
      const Floats sum = to_floats(moments[1].of[vector]),
                   squares = to_floats(moments[0].of[vector]);
      Floats middle = mul(sum, splat(1 / dim));
      const Floats variance = sub(squares, mul(sum, middle));
      Floats spread = sqrt(fma(squares, splat(kRounding), variance));
      if constexpr (kBits == 8) {
        middle = fma(middle, splat(16), splat(7.5f));
        spread = fma(spread, splat(16), splat(7.5f * root));
      }
      const Floats bias = fma(scale, middle, lowest), rounding = mul(size, splat(kRounding));
      RowTerms terms{splat(1), mul(mul(size, size), zero()), zero()};  // NaN if they overflow.
      if (ranking_.needs_squares()) {
        const Floats squares = fma(mul(scale, scale), variance, mul(mul(bias, bias), splat(dim)));
        terms = ranking_.terms(squares, mul(mul(size, size), splat(kRounding)));
      }
      const Floats by_sum = mul(scale, terms.scale), by_total = mul(bias, terms.scale);
      const Floats by_start = mul(by_sum, sub(middle, splat(tiles_.offset)));
      const Floats by_residual = mul(size_of(by_sum), spread), shift = terms.shift;
      const Floats by_gain = fma(add(rounding, splat(kUnderflow)), terms.scale, terms.slack);
      for (int64_t query = 0, count = ranking_.count(); query < count; ++query) {
        const QueryTerms& of = queries[query];
        Floats estimates = fma(by_gain, splat(of.gain), shift);
        estimates = fma(by_residual, splat(of.residual), estimates);
        estimates = fma(by_total, splat(of.total), estimates);
        estimates = fma(by_start, splat(of.start), estimates);
        estimates = fma(by_sum, mul(to_floats(sums[query].of[vector]), splat(of.step)), estimates);
        if (!unlikely(any_passes(estimates, splat(bars[query])))) continue;
        const RowList rows = list.part(vector * kLanes, kLanes);
        ranking_.consider_rows(query, rows.numbers, rows.count, estimates);
      }
    }
  }

  const Rows& table_;
  const CodeTiles& tiles_;
  Ranking& ranking_;
  int64_t words_, tile_queries_, tile_step_, fetched_first_ = 0;
  bool is_packed_, tries_range_, by_rows_;
  RoundedQueries queries_;
  std::vector<RangeTerms> ranges_;
  std::vector<Words> panel_, unpacked_, sums_;
  uint8_t scales_[kPanelVectors][kLanes * kParamBytes],
      biases_[kPanelVectors][kLanes * kParamBytes];
};

}  // namespace

std::unique_ptr<Estimator> code_estimator(const Rows& table, const Tuning& tuning,
                                          Ranking& ranking) {
  std::unique_ptr<Estimator> made;
  with_storage(table.storage, [&](auto storage) {
    if constexpr (is_quantized(decltype(storage)::value)) {
      made = std::make_unique<CodeEstimator<decltype(storage)::value>>(table, *tuning.code_tiles,
                                                                       ranking);
    }
  });
  return made;
}

}  // namespace dispatch::search
