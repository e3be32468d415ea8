// Rows go kLanes at a time, so that their scales and biases are computed as one vector. A block's
// ranges are found while the block before it is encoded, so memory is read at a steady rate.
#include <algorithm>

#include "encode.h"
#include "rows/floats.h"
#include "rows/table_format.h"
#include "rowwise/grid.h"
#include "runtime/parallel.h"

namespace dispatch {
namespace {

using simd::Floats;

// Beyond the row whose range is being found.
constexpr int64_t kPrefetchBytes = 512 * kLanes;

// From this range on, PyTorch's 1e-8 moves no code by half a step.
constexpr float kNarrowRange = 0x1p-17f;

// A `Grid`, to be read lane by lane.
struct RowParams {
  float scale[kLanes];
  float bias[kLanes];
  float inverse[kLanes];
};

// Finds the grids of a block of rows.
template <Storage Target>
class GridFinder {
 public:
  GridFinder(const Rows& rows, bool fits) : rows_(rows), fits_(fits) {}

  RowParams params_of(int64_t first, int count, Floats low, Floats high) {
    constexpr GridFormat kFormat{bits_of(Target), param_bytes(Target) == 4};
    const Floats top = kFormat.top(), zero = simd::zero();
    // Adding 0 turns -0 into +0, whose choice would otherwise depend on the order of comparisons.
    low = simd::add(low, zero);
    high = simd::add(high, zero);
    const Floats bias = kFormat.rounded(low), range = simd::sub(high, bias);
    const Floats step = simd::div(range, top), scale = kFormat.rounded(step);
    // An infinite bias makes the scale infinite or NaN too.
    if (simd::any(simd::is_nan(simd::sub(scale, scale)))) throw InvalidInput{};
    Grid grid;
    simd::Mask may_be_off;
    if constexpr (kFormat.has_halves) {
      grid = grid_of(simd::select(simd::equal(scale, zero), simd::splat(1), scale), bias);
      const Floats clipped =
          simd::max(simd::sub(bias, low), simd::sub(range, simd::mul(top, scale)));
      may_be_off = simd::less(simd::max(step, kFormat.smallest_step()), clipped);
    } else {
      grid = {scale, bias, simd::div(top, simd::add(range, simd::splat(1e-8f)))};
      may_be_off =
          simd::less(zero, simd::select(simd::less(range, simd::splat(kNarrowRange)), range, zero));
    }
    if (const bool mends = simd::any(may_be_off); unlikely(mends | fits_) && count > 0) {
      columns_.load(rows_, first, count);
      if (mends) grid = select(may_be_off, mended(grid, step, columns_, low, high, kFormat), grid);
      if (fits_) grid = fitted(grid, columns_, low, kFormat);
    }
    RowParams params;
    simd::store(params.scale, grid.scale);
    simd::store(params.bias, grid.bias);
    simd::store(params.inverse, grid.inverse);
    return params;
  }

 private:
  const Rows& rows_;
  const bool fits_;
  Columns columns_;
};

template <Storage S, Storage Target>
class RowQuantizer {
 public:
  RowQuantizer(const Rows& rows, const TableFormat& format, Output<uint8_t> out)
      : rows_(rows),
        last_(S, rows.dim),
        ahead_(rows.stride *
               (kLanes + ceil_div(kPrefetchBytes, std::max<int64_t>(1, value_bytes(S, rows.dim))))),
        codes_start_(format.values_offset()),
        params_start_(format.params_offset()),
        out_(out) {}

  DISPATCH_INLINE void run(int64_t first, int64_t last, GridFinder<Target>& finder) const {
    RowParams params{};
    for (int64_t block = first; block < last + kLanes; block += kLanes) {
      Floats lows[kLanes], highs[kLanes];
      simd::Mask has_nan = simd::first_lanes(0);
      for (int lane = 0; lane < kLanes; ++lane) {
        const int64_t index = block + lane;
        lows[lane] = highs[lane] = simd::zero();
        if (index < last && rows_.dim) find_range(row(index), lows[lane], highs[lane], has_nan);
        if (block > first && index - kLanes < last) write_row(index - kLanes, params, lane);
      }
      if (unlikely(simd::any(has_nan))) throw InvalidInput{};
      const auto count = static_cast<int>(std::min<int64_t>(last - block, kLanes));
      params = finder.params_of(block, count, simd::min_of_each(lows), simd::max_of_each(highs));
    }
  }

 private:
  using Codec = simd::Decoder<S>;
  static constexpr int kBits = bits_of(Target);
  static constexpr int kStep = 4;  // Vectors to a turn of the wide loops.

  const uint8_t* row(int64_t index) const { return rows_.values + index * rows_.stride; }
  static DISPATCH_INLINE Floats at(const uint8_t* source, int64_t column) {
    return Codec::one(source + column * (bits_of(S) / 8));
  }

  DISPATCH_INLINE void find_range(const uint8_t* source, Floats& lowest, Floats& highest,
                                  simd::Mask& has_nan) const {
    Floats last = decode_last<S>(source, last_);
    if (last_.lanes < kLanes) {
      last = simd::select(simd::first_lanes(last_.lanes), last, simd::splat(simd::first(last)));
    }
    // The last two vectors start the search, and pairs from the front finish it.
    const int64_t end = last_.column - kLanes;
    const Floats before = last_.column > 0 ? at(source, std::max<int64_t>(end, 0)) : last;
    Floats low = simd::min(last, before), high = simd::max(last, before);
    simd::Mask is_nan = simd::is_either_nan(last, before);
    for (int64_t column = 0; column < end; column += 2 * kLanes) {
      const Floats a = at(source, column), b = at(source, column + kLanes);
      low = simd::min(low, simd::min(a, b));
      high = simd::max(high, simd::max(a, b));
      is_nan = simd::either(is_nan, simd::is_either_nan(a, b));
    }
    has_nan = simd::either(has_nan, is_nan);
    lowest = low;
    highest = high;
  }

  DISPATCH_INLINE void write_row(int64_t index, const RowParams& params, int lane) const {
    uint8_t* target = out_.row(index);
    encode(row(index), params.bias[lane], params.inverse[lane], target + codes_start_);
    if constexpr (param_bytes(Target) == 8) {
      write(target + params_start_, params.scale[lane]);
      write(target + params_start_ + 4, params.bias[lane]);
    } else {
      write(target + params_start_, simd::half_bits(params.scale[lane]));
      write(target + params_start_ + 2, simd::half_bits(params.bias[lane]));
    }
  }

  DISPATCH_INLINE void encode(const uint8_t* source, float row_bias, float row_inverse,
                              uint8_t* target) const {
    const Floats bias = simd::splat(row_bias), inverse = simd::splat(row_inverse);
    const auto codes = [&](Floats values) DISPATCH_LAMBDA {
      const Floats scaled = simd::mul(simd::sub(values, bias), inverse);
      // Packing saturates at 0 and 255, which is all the clamping that 8 bits need.
      return simd::round_to_int(kBits == 8 ? scaled
                                           : simd::min(scaled, simd::splat((1 << kBits) - 1)));
    };
    const int64_t dim = rows_.dim;
    const auto fetch = [&](int64_t column, int lines) DISPATCH_LAMBDA {
      const auto start = reinterpret_cast<uintptr_t>(source) + column * (bits_of(S) / 8) + ahead_;
      with_cache(rows_.cache, [&](auto to) DISPATCH_LAMBDA {
        for (int line = 0; line < lines; ++line) prefetch<to()>(start + line * kCacheLine);
      });
    };
    int64_t column = 0;
    for (; column + kStep * kLanes <= dim; column += kStep * kLanes) {
      fetch(column, kStep * vector_bytes(S) / kCacheLine);
      simd::store_codes<kBits>(target + column * kBits / 8, codes(at(source, column)),
                               codes(at(source, column + kLanes)),
                               codes(at(source, column + 2 * kLanes)),
                               codes(at(source, column + 3 * kLanes)));
    }
    for (; column + kLanes <= dim; column += kLanes) {
      fetch(column, 1);
      simd::store_codes<kBits>(target + column * kBits / 8, codes(at(source, column)), kLanes);
    }
    if (const int lanes = static_cast<int>(dim - column) & (kLanes - 1)) {
      fetch(column, 1);
      simd::store_codes<kBits>(target + column * kBits / 8,
                               codes(load_lanes<S>(source, column, lanes)), lanes);
    }
  }

  const Rows rows_;
  const LastVector last_;
  const int64_t ahead_, codes_start_, params_start_;
  const Output<uint8_t> out_;
};

class QuantizeRowwise : public Runner {
 public:
  explicit QuantizeRowwise(Value settings)
      : format_(settings.at("dtype").text(), "plain", settings.at("dim").integer(),
                configured_cache(settings)),
        target_("int" + std::to_string(settings.at("bits").integer()), settings.at("layout").text(),
                format_.dim()),
        fits_(settings.at("method").text() == "fit"),
        threads_(settings.at("threads").integer()) {
    require(is_float(format_.storage()), "float rows");
    require(is_quantized(target_.storage()) && target_.array_count() == 1, "packed rows to write");
  }

  void run(Call& call) const override {
    const Rows rows = format_.rows_of_array(call["x"]);
    const auto out = call.matrix_result<uint8_t>(Dtype::kUint8, rows.count, target_.row_bytes());
    const Schedule schedule(threads_, rows.count * (4 + 0.12 * rows.dim) * (fits_ ? 8 : 1));
    schedule.run_ranges(rows.count, kLanes, [&](int64_t first, int64_t last) {
      with_float_storage(rows.storage, [&](auto source) {
        with_storage(target_.storage(), [&](auto target) {
          constexpr Storage kSource = decltype(source)::value, kTarget = decltype(target)::value;
          if constexpr (is_quantized(kTarget) && kTarget != Storage::kU8Split) {
            GridFinder<kTarget> finder(rows, fits_);
            RowQuantizer<kSource, kTarget>(rows, target_, out).run(first, last, finder);
          }
        });
      });
    });
  }

 private:
  TableFormat format_, target_;
  bool fits_;
  int threads_;
};

[[maybe_unused]] const bool registered = register_runner<QuantizeRowwise>("quantize_rowwise");

}  // namespace
}  // namespace dispatch
