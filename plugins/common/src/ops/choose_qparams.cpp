#include <cmath>
#include <vector>

#include "affine/channels.h"
#include "affine/reals.h"
#include "rows/floats.h"
#include "runtime/parallel.h"

namespace dispatch {
namespace {

using simd::Floats;

constexpr int64_t kBytesAhead = 4096;

// Each channel's range so far. It starts at 0, as do a short vector's missing lanes.
struct Ranges {
  float* lows;
  float* highs;
};

template <class Load>
DISPATCH_INLINE void widen_ranges(const Channels& channels, int64_t first, int64_t last,
                                  Ranges ranges, Load load) {
  simd::Mask has_nan = simd::is_nan(simd::zero());
  const bool shares = channels.shares_parameters();
  channels.for_runs(
      first, last, [&](int64_t start, int64_t count, int64_t channel) DISPATCH_LAMBDA {
        if (!shares) {
          return for_vectors(count, [&](int64_t position, int lanes) DISPATCH_LAMBDA {
            const Floats values = load(start + position, lanes);
            const int64_t at = channel + position;
            has_nan = simd::either(has_nan, simd::is_nan(values));
            store_lanes(ranges.lows + at, simd::min(values, load_lanes(ranges.lows, at, lanes)),
                        lanes);
            store_lanes(ranges.highs + at, simd::max(values, load_lanes(ranges.highs, at, lanes)),
                        lanes);
          });
        }
        Floats low = simd::splat(ranges.lows[channel]), high = simd::splat(ranges.highs[channel]);
        const auto take = [&](Floats a, Floats b) DISPATCH_LAMBDA {
          has_nan = simd::either(has_nan, simd::is_either_nan(a, b));
          low = simd::min(low, simd::min(a, b));
          high = simd::max(high, simd::max(a, b));
        };
        const int64_t end = start + count;
        for (; start + 2 * kLanes <= end; start += 2 * kLanes)
          take(load(start, kLanes), load(start + kLanes, kLanes));
        for_vectors(end - start, [&](int64_t position, int lanes) DISPATCH_LAMBDA {
          take(load(start + position, lanes), simd::zero());
        });
        ranges.lows[channel] = reduce<simd::min_of_each>(low);
        ranges.highs[channel] = reduce<simd::max_of_each>(high);
      });
  if (simd::any(has_nan)) throw InvalidInput{};
}

void scan(RealType type, const uint8_t* data, const Channels& channels, int64_t first, int64_t last,
          Ranges ranges) {
  if (type.is_double) {
    return widen_ranges(
        channels, first, last, ranges, [&](int64_t position, int lanes) DISPATCH_LAMBDA {
          float narrowed[kLanes] = {};
          for (int lane = 0; lane < lanes; ++lane)
            narrowed[lane] = static_cast<float>(read<double>(data + 8 * (position + lane)));
          return simd::load(narrowed);
        });
  }
  with_float_storage(type.storage, [&](auto storage) {
    widen_ranges(channels, first, last, ranges, [&](int64_t position, int lanes) DISPATCH_LAMBDA {
      constexpr Storage S = decltype(storage)::value;
      // The hardware falls behind loads that straddle cache lines.
      prefetch(reinterpret_cast<uintptr_t>(data) + position * (bits_of(S) / 8) + kBytesAhead);
      return load_lanes<S>(data, position, lanes);
    });
  });
}

class ChooseQparams : public Runner {
 public:
  explicit ChooseQparams(Value settings)
      : type_(settings.at("dtype").text()),
        qmin_(settings.at("codes").text() == "int8" ? -128 : 0),
        symmetric_(settings.at("symmetric").integer()),
        threads_(settings.at("threads").integer()) {}

  void run(Call& call) const override {
    const Array x = call["x"].array();
    const int64_t outer = call["outer"].integer(), count = call["channels"].integer(),
                  size = x.size();
    const Channels channels(outer, count, call["inner"].integer(), 0);
    require(x.contiguous && x.itemsize == type_.size() && channels.size() == size,
            "a contiguous array of its type and shape");
    const Schedule schedule(threads_, 0.1 * size);

    // Tasks that cannot have channels of their own each keep a copy of all the ranges.
    const bool splits_channels = outer == 1 && count >= schedule.tasks();
    const int64_t copies =
        splits_channels ? 1 : std::clamp<int64_t>(size / (16 * count + 1), 1, schedule.threads());
    const int64_t stride = round_up(count, kCacheLine);
    std::vector<float> limits(2 * copies * stride);
    const auto copy = [&](int64_t number) {
      return Ranges{limits.data() + 2 * number * stride, limits.data() + (2 * number + 1) * stride};
    };
    if (splits_channels) {
      schedule.run_ranges(size, channels.inner(), [&](int64_t first, int64_t last) {
        scan(type_, x.data, channels, first, last, copy(0));
      });
    } else {
      const int64_t share = ceil_div(size, copies);
      schedule.run(copies, [&](int64_t task) {
        scan(type_, x.data, channels, task * share, std::min(size, (task + 1) * share), copy(task));
      });
    }

    auto* scales = reinterpret_cast<float*>(call.result(Dtype::kFloat32, {count}).data);
    auto* points = reinterpret_cast<int32_t*>(call.result(Dtype::kInt32, {count}).data);
    for (int64_t channel = 0; channel < count; ++channel) {
      float low = 0, high = 0;
      for (int64_t number = 0; number < copies; ++number) {
        low = std::min(low, copy(number).lows[channel]);
        high = std::max(high, copy(number).highs[channel]);
      }
      choose(low, high, scales[channel], points[channel]);
    }
  }

 private:
  void choose(float low, float high, float& scale, int32_t& point) const {
    scale = symmetric_ ? std::max(high, -low) / 127 : (high - low) / 255;
    if (!std::isfinite(scale)) throw InvalidInput{};
    if (scale == 0) scale = 1;
    const float exact = symmetric_ ? qmin_ + 128 : qmin_ - low / scale;
    point = static_cast<int32_t>(std::clamp(std::nearbyint(exact), qmin_, qmin_ + 255));
  }

  RealType type_;
  float qmin_;
  bool symmetric_;
  int threads_;
};

[[maybe_unused]] const bool registered = register_runner<ChooseQparams>("choose_qparams");

}  // namespace
}  // namespace dispatch
