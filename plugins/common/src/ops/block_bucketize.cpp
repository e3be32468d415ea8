// Two passes over spans of bags. The first finds each id's shard and counts; the second deals the
// ids out. `positions` holds the shards in between.
#include <algorithm>

#include "jagged/items.h"
#include "runtime/parallel.h"

namespace dispatch {
namespace {

// Division by one number, as a multiplication wherever both fit 32 bits.
class Divisor {
 public:
  explicit Divisor(uint64_t value)
      : value_(value),
        fast_below_(value > 1 && value <= UINT32_MAX ? uint64_t{1} << 32 : 0),
        inverse_(UINT64_MAX / value + 1) {}

  DISPATCH_INLINE uint64_t value() const { return value_; }
  DISPATCH_INLINE uint64_t divide(uint64_t number) const {
    if (unlikely(number >= fast_below_)) return number / value_;
    return static_cast<uint64_t>(static_cast<unsigned __int128>(inverse_) * number >> 64);
  }

 private:
  uint64_t value_, fast_below_, inverse_;
};

// One feature's blocks. They have one size, or else `edges` has each one's first id, and the end.
struct Blocks {
  Divisor size;
  const uint64_t* edges;

  // At least `count` for an id past them all.
  DISPATCH_INLINE int64_t holding(uint64_t id, int64_t count) const {
    if (!edges) return size.divide(id);
    int64_t block = 0;
    for (int64_t left = count + 1; left > 1; left -= left / 2)
      block += left / 2 & -static_cast<int64_t>(edges[block + left / 2] <= id);
    return block;
  }
  DISPATCH_INLINE uint64_t first_id(int64_t block) const {
    return edges ? edges[block] : block * size.value();
  }
  DISPATCH_INLINE uint64_t size_of(int64_t block) const {
    return edges ? edges[block + 1] - edges[block] : size.value();
  }
};

// Some bags of one feature, numbered across the features, and their ids' positions.
struct Span {
  int64_t first_bag, last_bag, begin, end;
  Blocks blocks;
};

struct Dealing {
  Integers lengths, ids;
  Divisor shards;
  const uint8_t* weights = nullptr;
  int64_t weight_bytes = 0;
  uint8_t *new_lengths = nullptr, *new_ids = nullptr, *new_weights = nullptr;
  int64_t* positions = nullptr;

  // Writes to `totals` how many ids of the span each shard gets.
  template <class Length, class Id>
  void count(const Span span, int64_t* totals) const {
    const Dealing self = *this;
    auto* const counts = reinterpret_cast<Length*>(new_lengths);
    const int64_t bags = lengths.count, shard_count = shards.value();
    for (int64_t shard = 0; shard < shard_count; ++shard)
      std::fill(counts + shard * bags + span.first_bag, counts + shard * bags + span.last_bag, 0);
    int64_t position = span.begin;
    for (int64_t bag = span.first_bag; bag < span.last_bag; ++bag) {
      const int64_t length = read_once<Length>(self.lengths.data, bag);
      if (length < 0 || length > span.end - position) throw InvalidInput{};
      for (const int64_t end = position + length; position < end; ++position) {
        const int64_t id = read_once<Id>(self.ids.data, position);
        if (unlikely(id < 0)) throw InvalidInput{};
        int64_t shard = span.blocks.holding(id, shard_count);
        if (shard >= shard_count) shard = id - self.shards.divide(id) * shard_count;
        self.positions[position] = shard;
        ++counts[shard * bags + bag];
      }
    }
    if (position != span.end) throw InvalidInput{};
    for (int64_t shard = 0; shard < shard_count; ++shard) {
      int64_t total = 0;
      for (int64_t bag = span.first_bag; bag < span.last_bag; ++bag)
        total += counts[shard * bags + bag];
      totals[shard] = total;
    }
  }

  // `next` is where each shard's next id of the span goes.
  template <class Id>
  void deal(const Span span, int64_t* next) const {
    const Dealing self = *this;
    for (int64_t position = span.begin; position < span.end; ++position) {
      const uint64_t id = read_once<Id>(self.ids.data, position);
      const int64_t shard = self.positions[position], place = next[shard]++;
      // In a block, the id is this close to its shard's first; any other lies past every block.
      const uint64_t within = id - span.blocks.first_id(shard);
      reinterpret_cast<Id*>(self.new_ids)[place] =
          static_cast<Id>(within < span.blocks.size_of(shard) ? within : self.shards.divide(id));
      self.positions[position] = place;
      if (self.weight_bytes == 4) {
        write(self.new_weights + 4 * place, read<uint32_t>(self.weights + 4 * position));
      } else if (self.weight_bytes) {
        copy_bytes(self.new_weights + place * self.weight_bytes,
                   self.weights + position * self.weight_bytes, self.weight_bytes);
      }
    }
  }
};

class BlockBucketize : public Runner {
 public:
  explicit BlockBucketize(Value settings) : threads_(settings.at("threads").integer()) {}

  void run(Call& call) const override {
    const Items lengths(call["lengths"], 2), ids(call["indices"], 1);
    const int64_t features = lengths.array.shape[0], batch = lengths.array.shape[1];
    const int64_t total = ids.array.shape[0], shards = call["shards"].integer();
    require(shards > 0, "at least one shard");
    Dealing dealing{call["lengths"].integers(), call["indices"].integers(), Divisor(shards)};
    const Schedule schedule(threads_, 4.0 * total + 0.5 * shards * features * batch);
    std::vector<uint64_t> edges;
    const std::vector<Span> spans = spans_of(
        dealing, blocks_of(call["block_sizes"], features, shards, edges), batch, schedule.tasks());

    dealing.new_lengths = lengths.result(call, {shards, features, batch});
    dealing.new_ids = ids.result(call, {total});
    if (call["weights"].is_none()) {
      call.none_result();
    } else {
      const Items weights(call["weights"], 1);
      require(weights.array.shape[0] == total, "a weight for each id");
      dealing.weights = weights.array.data;
      dealing.weight_bytes = weights.item_bytes;
      dealing.new_weights = weights.result(call, {total});
    }
    dealing.positions = reinterpret_cast<int64_t*>(call.result(Dtype::kInt64, {total}).data);

    const auto count = dealing.lengths.wide
                           ? (dealing.ids.wide ? &Dealing::count<int64_t, int64_t>
                                               : &Dealing::count<int64_t, int32_t>)
                           : (dealing.ids.wide ? &Dealing::count<int32_t, int64_t>
                                               : &Dealing::count<int32_t, int32_t>);
    const auto deal = dealing.ids.wide ? &Dealing::deal<int64_t> : &Dealing::deal<int32_t>;
    const int64_t tasks = static_cast<int64_t>(spans.size()), stride = shards + kCacheLine / 8;
    std::vector<int64_t> places(tasks * stride);
    const auto on_spans = [&](auto pass) {
      schedule.run_ranges(tasks, 1, [&](int64_t first, int64_t last) {
        for (int64_t task = first; task < last; ++task)
          (dealing.*pass)(spans[task], &places[task * stride]);
      });
    };
    on_spans(count);
    for (int64_t shard = 0, place = 0; shard < shards && tasks; ++shard) {
      for (int64_t task = 0; task < tasks; ++task)
        place += std::exchange(places[task * stride + shard], place);
    }
    on_spans(deal);
  }

 private:
  // Uneven ones point into `edges`.
  static std::vector<Blocks> blocks_of(Value given, int64_t features, int64_t shards,
                                       std::vector<uint64_t>& edges) {
    const Integers sizes = given.integers();
    const bool is_uneven = given.array().ndim == 2;
    require(sizes.count == features * (is_uneven ? shards : 1), "block sizes for each feature");
    if (is_uneven) edges.resize(features * (shards + 1));
    std::vector<Blocks> blocks;
    for (int64_t feature = 0; feature < features; ++feature) {
      const int64_t common = is_uneven ? 1 : sizes[feature];
      if (common < 1) throw InvalidInput{};
      uint64_t* const own = is_uneven ? &edges[feature * (shards + 1)] : nullptr;
      for (int64_t shard = 0; own && shard < shards; ++shard) {
        const int64_t size = sizes[feature * shards + shard];
        if (size < 0) throw InvalidInput{};
        own[shard + 1] = std::min(own[shard] + size, uint64_t{1} << 63);
      }
      blocks.push_back({Divisor(common), own});
    }
    return blocks;
  }

  static std::vector<Span> spans_of(const Dealing& dealing, const std::vector<Blocks>& blocks,
                                    int64_t batch, int64_t tasks) {
    const auto features = static_cast<int64_t>(blocks.size());
    // Shorter spans would have threads share cache lines of the counts.
    const int64_t step = std::max(kLeastBags, ceil_div(batch, tasks)), total = dealing.ids.count;
    std::vector<Span> spans;
    int64_t begin = 0;
    for (int64_t feature = 0; feature < features; ++feature) {
      const int64_t feature_end = (feature + 1) * batch;
      for (int64_t first = feature * batch; first < feature_end; first += step) {
        const int64_t last = std::min(first + step, feature_end);
        const int64_t end = begin + sum_of_lengths(dealing.lengths, first, last, total - begin);
        spans.push_back({first, last, std::exchange(begin, end), end, blocks[feature]});
      }
    }
    if (begin != total) throw InvalidInput{};
    return spans;
  }

  static constexpr int64_t kLeastBags = 256;

  int threads_;
};

[[maybe_unused]] const bool registered = register_runner<BlockBucketize>("block_bucketize");

}  // namespace
}  // namespace dispatch
