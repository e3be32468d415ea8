// Adam on every row of a table, in one pass over it and its state. The gradient exists only as a
// tile of a few rows, which stays in cache. Passing over values changes no bit of the result.
#include "flush_to_zero.h"
#include "training/rounding.h"
#include "training/step.h"

namespace dispatch {
namespace {

using simd::Floats;
using simd::FlushToZero;

constexpr int64_t kTileValues = 2048;
// So many values are passed over, or stepped, together.
constexpr int kChunk = kCacheLine / 4;
constexpr int64_t kValuesAhead = 512;

int64_t tile_rows(int64_t dim) { return std::max<int64_t>(kTileValues / dim, 1); }

DISPATCH_INLINE uint32_t any_bits(const float* values, int count) {
  uint32_t bits = 0;
#pragma GCC unroll 1  // Or GCC unrolls it first, and then makes no vector of it.
  for (int at = 0; at < count; ++at) bits |= read<uint32_t>(values + at);
  return bits;
}

}  // namespace

// The last row's sum is followed by a vector of zeros.
int64_t TableStep::tile_size(int64_t dim) { return std::max(dim, kTileValues) + kLanes; }

// `count` values, from the start of `row` on, which are adjacent in the table.
template <Storage S>
__attribute__((noinline)) void TableStep::sweep_values(int64_t row, int64_t count,
                                                       const float* g) const {
  // Copies, which stores to the table cannot alias.
  const RuleSettings rule = settings_;
  const Floats rate = simd::splat(-lr_);
  const bool moves = lr_ != 0, decays = moves && rule.decays_weight;
  uint8_t* const values = const_cast<uint8_t*>(rows_.values) + row * rows_.stride;
  const RowWriter<S> weights(values, noise_key_, row);
  float *const m = state_[0] + row * rows_.dim, *const v = state_[1] + row * rows_.dim;
  const int64_t last = (rows_.count - row) * rows_.dim - 1;
  const uint32_t reads_all_weights = rule.weight_decay != 0;

  const auto move = [&](int64_t at, int lanes, Floats w, Floats direction) DISPATCH_LAMBDA {
    // Arithmetic would flush a subnormal weight.
    const auto stays = simd::equal(direction, simd::zero());
    weights.store(at, lanes, simd::select(stays, w, simd::fma(direction, rate, w)));
  };
  const auto step = [&](int64_t at, int lanes) DISPATCH_LAMBDA {
    const Floats w = weights.load(at, lanes);
    Floats first = load_lanes(m, at, lanes), second = load_lanes(v, at, lanes);
    const Floats direction = rule.adam(load_lanes(g, at, lanes), w, first, second);
    store_lanes(m + at, FlushToZero::flushed(first), lanes);
    store_lanes(v + at, FlushToZero::flushed(second), lanes);
    if (moves) move(at, lanes, w, direction);
  };
  const auto fade = [&](int64_t at, int lanes) DISPATCH_LAMBDA {
    const Floats second = rule.averaged(1, load_lanes(v, at, lanes), simd::zero());
    store_lanes(v + at, FlushToZero::flushed(second), lanes);
  };
  const auto decay = [&](int64_t at, int lanes) DISPATCH_LAMBDA {
    const Floats w = weights.load(at, lanes);
    move(at, lanes, w, simd::mul(w, simd::splat(rule.weight_decay)));
  };
  const auto chunk = [&](int64_t start, int size) DISPATCH_LAMBDA {
    const auto each = [&](auto& body) DISPATCH_LAMBDA {
      for_vectors(size, [&](int64_t at, int lanes) DISPATCH_LAMBDA { body(start + at, lanes); });
    };
    // Weights that will stay are not fetched. One moment stands for its chunk.
    const int64_t soon = std::min(start + kValuesAhead, last);
    const bool is_needed = read<uint32_t>(m + soon) | reads_all_weights;
    prefetch(reinterpret_cast<uintptr_t>(values) + is_needed * soon * (bits_of(S) / 8));
    prefetch(reinterpret_cast<uintptr_t>(m) + 4 * (soon + kValuesAhead));
    prefetch(reinterpret_cast<uintptr_t>(v) + 4 * soon);
    if (read<uint32_t>(m + start) || rule.decays_gradient ||
        (any_bits(m + start, size) | any_bits(g + start, size)))
      return each(step);
    // The first moment dies out within a thousand steps, and the second a hundred times later.
    if (any_bits(v + start, size)) each(fade);
    if (decays) each(decay);
  };
  int64_t start = 0;
  for (; start + kChunk <= count; start += kChunk) chunk(start, kChunk);
  if (start < count) chunk(start, static_cast<int>(count - start));
}

void TableStep::sweep(const Uses& uses, int64_t first, int64_t last, float* tile) const {
  if (first >= last) return;
  const int64_t dim = rows_.dim, height = tile_rows(dim);
  // The noise that rounds 16-bit values starts anew in each row.
  const bool is_one_run = rows_.storage == Storage::kF32 && rows_.stride == 4 * dim;
  void (TableStep::*run)(int64_t, int64_t, const float*) const = nullptr;
  with_float_storage(rows_.storage, [&](auto storage) {
    run = &TableStep::sweep_values<decltype(storage)::value>;
  });
  const FlushToZero flush;
  std::fill_n(tile, std::min(height, last - first) * dim, 0.0f);
  for (int64_t position = uses.first_from(first); first < last; first += height) {
    const int64_t end = std::min(first + height, last), earliest = position;
    while (position < uses.size() && uses.row_at(position) < end) {
      const int64_t row = uses.row_at(position);
      // A row that was at rest is not fetched on the way.
      prefetch(reinterpret_cast<uintptr_t>(rows_.values) + row * rows_.stride);
      float* const sum = tile + (row - first) * dim;
      position = uses.sum_row(position, sum);
      simd::store(sum + dim, simd::zero());
    }
    if (is_one_run) {
      (this->*run)(first, (end - first) * dim, tile);
    } else {
      for (int64_t row = first; row < end; ++row)
        (this->*run)(row, dim, tile + (row - first) * dim);
    }
    if (position > earliest)
      std::fill(tile + (uses.row_at(earliest) - first) * dim,
                tile + (uses.row_at(position - 1) - first + 1) * dim, 0.0f);
  }
}

}  // namespace dispatch
