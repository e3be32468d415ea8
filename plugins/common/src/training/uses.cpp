#include "training/uses.h"

#include <algorithm>
#include <memory>
#include <numeric>

#include "bags/filter.h"

namespace dispatch {
namespace {

int floor_log2(int64_t value) { return 63 - __builtin_clzll(value); }

// A radix sort, least significant digit first, with no more counters than there are uses to count.
void sort_by_row(Use* uses, Use* spare, int64_t count, int64_t rows) {
  constexpr int kMostDigitBits = 11, kLeastDigitBits = 4;
  if (count < 2 || rows < 2) return;
  const int bits = floor_log2(rows - 1) + 1;
  const int widest = std::clamp(floor_log2(count), kLeastDigitBits, kMostDigitBits);
  const int digit_bits = static_cast<int>(ceil_div(bits, ceil_div(bits, widest)));
  const int64_t mask = (1 << digit_bits) - 1;
  Use *from = uses, *to = spare;
  int64_t starts[1 << kMostDigitBits];
  for (int shift = 0; shift < bits; shift += digit_bits, std::swap(from, to)) {
    std::fill_n(starts, mask + 1, 0);
    for (int64_t position = 0; position < count; ++position)
      ++starts[from[position].row >> shift & mask];
    for (int64_t digit = 0, total = 0; digit <= mask; ++digit)
      total += std::exchange(starts[digit], total);
    for (int64_t position = 0; position < count; ++position)
      to[starts[from[position].row >> shift & mask]++] = from[position];
  }
  if (from != uses) std::copy_n(from, count, uses);
}

// Finds every row that was added twice. In a table too tall for a slot to each row, it finds under
// one in eight of the others by mistake.
class RepeatFilter {
 public:
  RepeatFilter(int64_t count, int64_t rows)
      : is_exact_(rows <= 32 * count),
        factor_(is_exact_ ? 1 : 0x9E3779B97F4A7C15),
        shift_(is_exact_ ? 0 : 60 - floor_log2(count)),
        slots_(new Slot[is_exact_ ? rows : int64_t{1} << (64 - shift_)]()) {}

  void add(int64_t row) {
    Slot& slot = slots_[slot_of(row)];
    slot = static_cast<Slot>(2 * slot + 1);
  }
  bool may_repeat(int64_t row) const { return slots_[slot_of(row)] > 1; }

 private:
  // A bit for each use. Unlike a plain byte, an enum cannot alias the members.
  enum Slot : uint8_t {};

  uint64_t slot_of(uint64_t row) const { return row * factor_ >> shift_; }

  const bool is_exact_;
  const uint64_t factor_;
  const int shift_;
  const std::unique_ptr<Slot[]> slots_;
};

// Writes a use like `model` for each of a bag's indices, and returns their end.
template <class Index>
DISPATCH_INLINE Use* append(const Bags& bags, int64_t begin, int64_t end, uint64_t rows, Use model,
                            Use* next) {
  const void* const indices = bags.indices.data;
  const auto* const weights = static_cast<const uint8_t*>(bags.weights);
  for (int64_t position = begin; position < end; ++position, ++next) {
    const int64_t row = read_once<Index>(indices, position);
    if (unlikely(static_cast<uint64_t>(row) >= rows)) throw InvalidInput{};
    *next = {row, model.bag, model.factor};
    if (weights) next->factor = read<float>(weights + 4 * position) * model.factor;
  }
  return next;
}

}  // namespace

Gradient::Gradient(Value value, int64_t bags, int64_t width) {
  const Array array = value.array();
  require(array.kind == 'f' && array.itemsize == 4 && array.has_direct_rows() &&
              array.shape[0] == bags && array.shape[1] == width,
          "a float32 gradient like the pooled result");
  data = array.data;
  stride = array.strides[0];
}

void Uses::add(const Bags& bags, int64_t count, const Pooling& pooling, const Gradient& gradient,
               int64_t column) {
  require(gradients_.size() + count <= UINT32_MAX, "fewer than 2^32 bags");
  const bool filters = pooling.skip || pooling.padding >= 0 || pooling.remapping.data;
  BagFilter filter(rows_, pooling);
  for (int64_t first = 0, last; first < count; first = last) {
    last = filters ? block_end(bags, first, count, kLookupsPerBlock) : count;
    const Bags kept = filters ? filter.apply(bags, first, last) : bags;
    int64_t begin = kept.edge(0);
    const int64_t limit = kept.edge(last - first),
                  earlier = static_cast<int64_t>(gradients_.size());
    if (!kept.holds(begin, limit)) throw InvalidInput{};
    uses_.resize(uses_.size() + limit - begin);
    gradients_.resize(earlier + last - first);
    Use* next = uses_.data() + size() - (limit - begin);
    for (int64_t bag = 0; bag < last - first; ++bag) {
      const int64_t end = kept.edge(bag + 1);
      if (end < begin || end > limit) throw InvalidInput{};
      const float share = pooling.mode == Mode::kMean
                              ? 1.0f / static_cast<float>(end - begin + filter.pruned(bag))
                              : 1.0f;
      gradients_[earlier + bag] = gradient.row(first + bag) + 4 * column;
      const Use model{0, static_cast<uint32_t>(earlier + bag), share};
      next = kept.indices.wide ? append<int64_t>(kept, begin, end, rows_, model, next)
                               : append<int32_t>(kept, begin, end, rows_, model, next);
      begin = end;
    }
    // Another thread may have rewritten the last offset, which would leave uses unset.
    if (begin != limit) throw InvalidInput{};
  }
}

void Uses::add_unpooled(Integers indices, int64_t begin, const Pooling& pooling,
                        Gradient gradient) {
  const int64_t count = indices.count - begin;
  std::vector<int64_t> offsets(count);
  std::iota(offsets.begin(), offsets.end(), begin);
  gradient.data = gradient.row(begin);
  add({indices, {offsets.data(), count, true}, nullptr}, count, pooling, gradient, 0);
}

void Uses::sort() {
  const auto by_row = [](const Use& a, const Use& b) { return a.row < b.row; };
  if (std::is_sorted(uses_.begin(), uses_.end(), by_row)) return;
  std::vector<Use> spare(size());
  sort_by_row(uses_.data(), spare.data(), size(), rows_);
}

// Most rows of a large table are used once. Those uses stay in the order of their bags, which saves
// sorting them and lets neighbours share a gradient. Only the others are sorted, behind them.
void Uses::group() {
  if (size() < 2 || size() >= rows_) return sort();
  RepeatFilter filter(size(), rows_);
  for (const Use& use : uses_) filter.add(use.row);
  std::vector<Use> repeats(size());
  Use *next_single = uses_.data(), *next_repeat = repeats.data();
  for (const Use use : uses_) {
    const bool may_repeat = filter.may_repeat(use.row);
    *next_repeat = use;
    *next_single = use;
    next_repeat += may_repeat;
    next_single += !may_repeat;
  }
  singles_ = next_single - uses_.data();
  std::copy(repeats.data(), next_repeat, next_single);
  sort_by_row(next_single, repeats.data(), next_repeat - repeats.data(), rows_);
}

// A few uses at a time go over the columns, so that sums stay in registers and gradients in cache.
int64_t Uses::sum_uses(int64_t position, float* sum) const {
  constexpr int kVectors = 64 / kLanes;
  const int64_t first = position, row = row_at(position), dim = dim_, total = size();
  do {
    RowGradient uses[kUsesAhead];
    const bool is_first = position == first;
    int count = 0;
    do uses[count++] = take_use(position++);
    while (count < kUsesAhead && position < total && row_at(position) == row);
    const auto add_uses = [&](auto vectors, int64_t column, int lanes) DISPATCH_LAMBDA {
      simd::Floats sums[vectors()];
      unroll<vectors()>([&](int at) DISPATCH_LAMBDA {
        sums[at] = is_first ? simd::zero() : simd::load(sum + column + at * kLanes);
      });
      for (int use = 0; use < count; ++use) {
        unroll<vectors()>([&](int at) DISPATCH_LAMBDA {
          sums[at] = simd::fma(load_lanes(uses[use].values, column + at * kLanes, lanes),
                               simd::splat(uses[use].factor), sums[at]);
        });
      }
      unroll<vectors()>([&](int at)
                            DISPATCH_LAMBDA { simd::store(sum + column + at * kLanes, sums[at]); });
    };
    int64_t start = 0;
    for (; start + kVectors * kLanes <= dim; start += kVectors * kLanes)
      add_uses(std::integral_constant<int, kVectors>{}, start, kLanes);
    for_vectors(dim - start, [&](int64_t column, int lanes) DISPATCH_LAMBDA {
      add_uses(std::integral_constant<int, 1>{}, start + column, lanes);
    });
  } while (position < total && row_at(position) == row);
  return position;
}

void Uses::take(int64_t& position, int64_t last, float* sums, RowBatch& batch) const {
  if (position + RowBatch::kSize > std::min(last, singles_))
    return take_summed(position, last, sums, batch);
  batch.uses_ = &uses_[position];
  batch.gradients_ = gradients_.data();
  batch.count_ = RowBatch::kSize;
  position += RowBatch::kSize;
  // Among so many other requests, the hardware does not fetch these lists in time.
  const int64_t later = std::min(position + kListsAhead, size() - 1);
  unroll<sizeof(Use) * RowBatch::kSize / kCacheLine>([&](int line) DISPATCH_LAMBDA {
    prefetch(reinterpret_cast<uintptr_t>(&uses_[later]) + line * kCacheLine);
  });
  prefetch(reinterpret_cast<uintptr_t>(&gradients_[batch.uses_->bag]) + 4 * kCacheLine);
  batch.find_runs();
  for (int run = 0; run < batch.run_count(); ++run) {
    const Use* const use = batch.uses_ + batch.run_start(run);
    if (use == uses_.data() || use->bag != use[-1].bag)
      prefetch_gradient(gradients_[use->bag], dim_);
  }
}

void Uses::take_summed(int64_t& position, int64_t last, float* sums, RowBatch& batch) const {
  uint32_t lane = 0;
  for (; lane < RowBatch::kSize && position < last; ++lane, sums += sum_size(dim_)) {
    const int64_t row = row_at(position);
    batch.runs_[lane] = batch.run_starts_[lane] = static_cast<int>(lane);
    if (is_only_use(position)) {
      const RowGradient use = take_use(position++);
      batch.summed_[lane] = {row, lane, use.factor};
      batch.sums_[lane] = static_cast<const uint8_t*>(use.values);
    } else {
      position = sum_uses(position, sums);
      batch.summed_[lane] = {row, lane, 1};
      batch.sums_[lane] = reinterpret_cast<const uint8_t*>(sums);
    }
  }
  batch.uses_ = batch.summed_;
  batch.gradients_ = batch.sums_;
  batch.count_ = batch.run_count_ = static_cast<int>(lane);
}

int64_t Uses::row_start(int64_t position) const {
  if (position <= 0 || position >= size()) return std::clamp<int64_t>(position, 0, size());
  const int64_t row = uses_[position - 1].row;
  const auto is_same_row = [row](const Use& use) { return use.row == row; };
  return std::partition_point(uses_.begin() + position, uses_.end(), is_same_row) - uses_.begin();
}

int64_t Uses::first_from(int64_t row) const {
  const auto is_earlier = [row](const Use& use) { return use.row < row; };
  return std::partition_point(uses_.begin(), uses_.end(), is_earlier) - uses_.begin();
}

int64_t Uses::count_rows(int64_t first, int64_t last) const {
  int64_t count = first < last;
  for (int64_t position = first + 1; position < last; ++position)
    count += uses_[position].row != uses_[position - 1].row;
  return count;
}

}  // namespace dispatch
