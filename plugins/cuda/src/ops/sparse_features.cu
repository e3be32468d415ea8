#include "device/moves.cuh"
#include "device/offsets.cuh"
#include "ops/layout.h"
#include "ops/scan.h"
#include "ops/sparse_features.h"
#include "runtime/memory.h"

namespace dispatch {
namespace {

// The running sums of some lengths, in scratch memory.
class Sums {
 public:
  Sums(const Array& lengths, const Faults& faults)
      : count_(lengths.size), memory_((count_ + 1) * sizeof(int64_t)) {
    running_sums(lengths, data(), faults);
  }

  int64_t* data() const { return memory_.data<int64_t>(); }
  Offsets ending_at(int64_t total, const Faults& faults = {}) const {
    return {{memory_.data(), count_ + 1, Type::kInt64}, count_, total, faults};
  }

 private:
  int64_t count_;
  Buffer memory_;
};

// For int32 and int64 arrays.
DISPATCH_DEVICE void put_integer(const Array& array, int64_t index, int64_t value) {
  if (array.type == Type::kInt32) {
    reinterpret_cast<int32_t*>(array.data)[index] = static_cast<int32_t>(value);
  } else {
    reinterpret_cast<int64_t*>(array.data)[index] = value;
  }
}

struct MeasureJob {
  Array permutation;
  const int64_t* bag_starts;
  int64_t features, batch;
  int64_t *sources, *sizes;
  Faults faults;
};

// Where each feature of the result starts among the old values, and how many it has.
DISPATCH_KERNEL(kBlock) measure_features(const __grid_constant__ MeasureJob job) {
  for (int64_t at = grid_thread(); at < job.permutation.size; at += grid_threads()) {
    const int64_t feature = integer_at(job.permutation, at);
    uint64_t begin = 0, end = 0;  // Unsigned, since the lengths may be bad.
    if (is_within(feature, job.features)) {
      begin = load<int64_t>(job.bag_starts, feature * job.batch);
      end = load<int64_t>(job.bag_starts, (feature + 1) * job.batch);
    } else {
      report(job.faults, FaultKind::kIndex, at, feature, job.features);
    }
    job.sources[at] = static_cast<int64_t>(begin);
    job.sizes[at] = static_cast<int64_t>(end - begin);
  }
}

struct LengthsJob {
  Array permutation, lengths, out;
  int64_t batch;
};

DISPATCH_KERNEL(kBlock) permute_lengths(const __grid_constant__ LengthsJob job) {
  for (int64_t at = grid_thread(); at < job.out.size; at += grid_threads()) {
    const int64_t feature = integer_at(job.permutation, at / job.batch);
    put_integer(job.out, at, integer_at(job.lengths, feature * job.batch + at % job.batch));
  }
}

struct ItemsJob {
  Offsets features;  // In the result.
  const int64_t* sources;
  const uint8_t* items;
  int64_t item_bytes;
  int unit;
  uint8_t* out;
};

DISPATCH_KERNEL(kBlock) permute_items(const __grid_constant__ ItemsJob job) {
  const int64_t size = job.features.total * job.item_bytes;
  for (int64_t at = job.unit * grid_thread(); at < size; at += job.unit * grid_threads()) {
    const int64_t feature = job.features.holding(at / job.item_bytes);
    const int64_t shift =
        load<int64_t>(job.sources, feature) - integer_at(job.features.starts, feature);
    move_unit(job.out + at, job.items + at + shift * job.item_bytes, job.unit);
  }
}

// A thread takes a bag's ids in turn, which keeps their order and needs no atomics. Its place in
// `counts` and `next` for a shard is `shard * bags.count + bag`.
struct DealJob {
  Offsets bags;
  Array indices, block_sizes;
  int64_t batch, shards;
  Array counts, new_indices;
  int64_t *next, *positions;
};

struct Destination {
  int64_t shard, id;
};

DISPATCH_DEVICE Destination destination_of(int64_t id, int64_t block, int64_t shards) {
  if (id / block < shards) return {id / block, id % block};
  return {id % shards, id / shards};
}

DISPATCH_KERNEL(kBlock) count_by_shard(const __grid_constant__ DealJob job) {
  const Faults& faults = job.bags.faults;
  for (int64_t feature = grid_thread(); feature < job.block_sizes.size; feature += grid_threads()) {
    const int64_t block = integer_at(job.block_sizes, feature);
    if (block < 1) report(faults, FaultKind::kLength, feature, block);
  }
  for (int64_t bag = grid_thread(); bag < job.bags.count; bag += grid_threads()) {
    const int64_t block = integer_at(job.block_sizes, bag / job.batch);
    const Span span = job.bags.span(bag);
    for (int64_t at = span.begin; at < span.end && block > 0; ++at) {
      const int64_t id = integer_at(job.indices, at);
      if (id < 0) return report(faults, FaultKind::kIndex, at, id);
      const int64_t place = destination_of(id, block, job.shards).shard * job.bags.count + bag;
      if (job.counts.type == Type::kInt32) {
        ++reinterpret_cast<int32_t*>(job.counts.data)[place];
      } else {
        ++reinterpret_cast<int64_t*>(job.counts.data)[place];
      }
    }
  }
}

DISPATCH_KERNEL(kBlock) deal_ids(const __grid_constant__ DealJob job) {
  for (int64_t bag = grid_thread(); bag < job.bags.count; bag += grid_threads()) {
    const int64_t block = integer_at(job.block_sizes, bag / job.batch);
    const Span span = job.bags.span(bag);
    for (int64_t at = span.begin; at < span.end; ++at) {
      const auto [shard, id] = destination_of(integer_at(job.indices, at), block, job.shards);
      const int64_t position = job.next[shard * job.bags.count + bag]++;
      put_integer(job.new_indices, position, id);
      job.positions[at] = position;
    }
  }
}

}  // namespace

void permute_sparse_features(Array permutation, Array lengths, int64_t features, int64_t total,
                             Array new_lengths, const ItemAllocator& allocate) {
  FaultCheck checks(Checks::kImmediate);
  const int64_t count = permutation.size, batch = features ? lengths.size / features : 0;
  const Sums bag_starts(lengths, checks.faults());
  check_offsets(bag_starts.ending_at(total, checks.faults()));
  const Buffer sources(count * sizeof(int64_t)), sizes(count * sizeof(int64_t));
  launch(measure_features, grid_for(count),
         {permutation, bag_starts.data(), features, batch, sources.data<int64_t>(),
          sizes.data<int64_t>(), checks.faults()});
  const Sums starts({sizes.data(), count, Type::kInt64}, checks.faults());
  int64_t moved = 0;
  copy_to_host(&moved, starts.data() + count, sizeof moved);
  checks.finish();

  launch(permute_lengths, grid_for(new_lengths.size), {permutation, lengths, new_lengths, batch});
  for (const auto& [items, out, item_bytes] : allocate(moved)) {
    const int unit = widest_unit(item_bytes, items, out);
    launch(
        permute_items, grid_for(moved * item_bytes / unit),
        {starts.ending_at(moved), sources.data<int64_t>(), items.data, item_bytes, unit, out.data});
  }
}

void block_bucketize(Array lengths, Array indices, Array block_sizes, int64_t shards,
                     const Moved& weights, Array new_lengths, Array new_indices, Array positions) {
  FaultCheck checks(Checks::kImmediate);
  const Sums bag_starts(lengths, checks.faults());
  DealJob job{bag_starts.ending_at(indices.size, checks.faults()),
              indices,
              block_sizes,
              lengths.size ? lengths.size / block_sizes.size : 0,
              shards,
              new_lengths,
              new_indices,
              nullptr,
              reinterpret_cast<int64_t*>(positions.data)};
  if (!lengths.size) check_offsets(job.bags);
  fill(new_lengths.data, 0, new_lengths.size * (new_lengths.type == Type::kInt32 ? 4 : 8));
  launch(count_by_shard, grid_for(std::max(lengths.size, block_sizes.size)), job);
  checks.finish();

  const Sums next(new_lengths, {});
  job.next = next.data();
  job.bags.faults = {};
  launch(deal_ids, grid_for(lengths.size), job);
  const auto& [old_weights, new_weights, bytes] = weights;
  put_rows(reinterpret_cast<uintptr_t>(new_weights.data), bytes, positions, old_weights, bytes);
}

}  // namespace dispatch
