#include "bags/tiling.h"

#include <algorithm>

#include "bags/wide_rows.h"
#include "range_watch.h"
#include "runtime/scratch.h"

namespace dispatch {
namespace {

// Wide rows take several passes. From memory they go a few look-ups at a time, so that a row's
// parts are read together. A cached table takes long passes, whose columns may fit a nearer cache.
constexpr int64_t kLookupsPerPass = 32;
// Unless its stride is a multiple of this: then the same columns of all rows share a few cache
// sets.
constexpr int64_t kAliasingStride = 1024;
// Where each row is read this often, long passes narrow until their columns fit a second-level
// cache, but not below eight vectors of floats.
constexpr int64_t kLeastReuse = 8, kNearBytes = 2 * kBlockBytes;
constexpr int64_t kLeastPassBytes = 8 * vector_bytes(Storage::kF32);
// With more passes, memory is faster at giving float rows whole, if the bags are long enough.
// A table that may lie in the last-level cache is faster in passes.
constexpr int64_t kMostPassesInMemory = 4, kLeastBytesInMemory = 64 << 20;
constexpr int64_t kBagsPerBlock = 1024;
// So many ids stay in the first-level cache beside the rows.
constexpr int64_t kWidenedAtOnce = 2048;
// Below these, sorting each bag's columns or watching the range costs what subnormals save.
constexpr int64_t kLeastSubnormalBag = 3, kLeastSubnormalLookups = 16;

thread_local int64_t subnormal_lookups = 0, second_level_lookups = 0;

int floor_log2(int64_t value) { return 63 - __builtin_clzll(value); }

template <class Integer>
void copy_as(const void* source, int64_t count, int64_t* __restrict target) {
  for (int64_t at = 0; at < count; ++at)
    target[at] = read<Integer>(static_cast<const uint8_t*>(source) + at * sizeof(Integer));
}

void widen(const Integers& source, int64_t* target) {
  (source.wide ? copy_as<int64_t> : copy_as<int32_t>)(source.data, source.count, target);
}

// The copy is what is checked and used, whatever another thread does to the offsets.
Edges checked_edges(const Bags& bags, int64_t first, int64_t count, int64_t* copy) {
  copy[count] = bags.indices.count;
  const int64_t stored = std::min(count + 1, bags.offsets.count - first);
  widen(bags.offsets.slice(first, stored), copy);
  __asm__ volatile("" : : "r"(copy) : "memory");
  uint64_t signs = 0;
  for (int64_t bag = 0; bag < count; ++bag) {
    const uint64_t begin = copy[bag], end = copy[bag + 1];
    signs |= end | (end - begin);
  }
  if (signs >> 63 || !bags.holds(copy[0], copy[count])) throw InvalidInput{};
  return {copy, copy + count};
}

class Tiling {
 public:
  Tiling(const Rows& rows, const Bags& bags, const Pooling& pooling, const TileFamily& family)
      : rows_(rows), bags_(bags), pooling_(pooling), family_(family) {}

  void run(Edges edges, Output<float> out) const {
    if (kPrefetchesToL2 && family_.cache == Cache::kSecond) second_level_lookups += edges.lookups();
    const int64_t vectors = ceil_div(rows_.dim, kLanes);
    const bool takes_long_passes = is_cached(rows_) && rows_.stride % kAliasingStride != 0;
    const int64_t most = takes_long_passes ? widest_long_pass(edges) : family_.max_vectors;
    if (vectors <= most) return run_pass(pass(0, vectors), edges, out);
    const int64_t step = vectors_per_pass(vectors, most);
    // The last pass takes as much as it can hold, which may save one for a vector or two.
    const int64_t last_start = round_up(vectors - most, step);
    const Pass last_pass = pass(last_start, vectors - last_start);
    const Pass first_pass = pass(0, step);
    for (Edges part{edges.first, edges.first}; part.last < edges.last; part.first = part.last) {
      part.last = takes_long_passes ? edges.last : part.first + 1;
      while (part.last < edges.last && part.lookups() < kLookupsPerPass) ++part.last;
      const Output<float> target = out.from(part.first - edges.first);
      // The passes before the last differ only in where they start.
      for (Pass next = first_pass; next.column < last_pass.column; next.column += step * kLanes) {
        run_pass(next, part, target);
        next.tile.rows.values += step * vector_bytes(rows_.storage);
      }
      run_pass(last_pass, part, target);
    }
  }

 private:
  struct Pass {
    Tile tile;
    TileKernel kernel;
    int64_t column;
  };

  int64_t widest_long_pass(Edges edges) const {
    if (rows_.count == 0 || edges.lookups() / kLeastReuse < rows_.count) return family_.max_vectors;
    const int64_t bytes = std::max(kLeastPassBytes, kNearBytes / rows_.count);
    // A row that nearly fits would lose more to a second pass than it gains.
    if (2 * value_bytes(rows_.storage, rows_.dim) < 3 * bytes) return family_.max_vectors;
    return std::min<int64_t>(family_.max_vectors, bytes / vector_bytes(rows_.storage));
  }

  // Passes of about equal width, in whole runs of the decoder and, where rows start on cache
  // lines, in whole lines.
  int64_t vectors_per_pass(int64_t vectors, int64_t most) const {
    int run = family_.run;
    const int line = kCacheLine / vector_bytes(rows_.storage);
    if (!is_quantized(rows_.storage) && rows_.stride % kCacheLine == 0 &&
        line <= family_.max_vectors)
      run = line;
    const int64_t widest = most / run * run;
    return round_up(ceil_div(vectors, ceil_div(vectors, widest)), run);
  }

  Pass pass(int64_t start, int64_t vectors) const {
    const int64_t column = start * kLanes, offset = start * vector_bytes(rows_.storage);
    const int64_t end = std::min(rows_.dim, column + vectors * kLanes);
    // A whole vector, or for a shorter row the largest power of two of its bytes.
    const int64_t most =
        std::min<int64_t>(value_bytes(rows_.storage, end), vector_bytes(rows_.storage));
    const LastVector last(rows_.storage, end, 1 << floor_log2(most));
    // Built in place: copying fields that were just written stalls a small call.
    Pass made{{rows_, last, pooling_.prefetch, {}, pooling_.mode == Mode::kMean}, nullptr, column};
    Tile& tile = made.tile;
    tile.rows.values += offset;
    tile.last.offset -= offset;
    tile.last.column -= column;
    add_hints(tile, vectors, vectors == ceil_div(rows_.dim, kLanes));
    made.kernel = kernel_for(tile, vectors, end % kLanes == 0);
    return made;
  }

  static void add_hints(Tile& tile, int64_t vectors, bool is_whole_row) {
    const Rows& rows = tile.rows;
    const int64_t last = tile.last.offset + tile.last.bytes - 1;
    const int64_t line = (vectors * vector_bytes(rows.storage) - 1) / kCacheLine * kCacheLine;
    // How far into a cache line a row's tile can start.
    const uintptr_t bits = reinterpret_cast<uintptr_t>(rows.values) | rows.stride | kCacheLine;
    const int64_t shift = kCacheLine - (bits & -bits);
    const bool is_fused =
        is_whole_row && is_quantized(rows.storage) && rows.storage != Storage::kU8Split;
    const bool params_follow = is_fused && rows.params > rows.values;
    const bool is_covered = shift + last - line < kCacheLine || (is_fused && line == 0);
    tile.hints[0] = params_follow ? line : last;
    tile.hints[1] = params_follow || is_covered ? -1 : line;
  }

  TileKernel kernel_for(const Tile& tile, int64_t vectors, bool is_whole) const {
    if (tile.last.bytes < vector_bytes(rows_.storage))
      return family_.short_rows[floor_log2(tile.last.bytes)];
    return is_whole && family_.whole[vectors] ? family_.whole[vectors] : family_.ragged[vectors];
  }

  void run_pass(const Pass& pass, Edges edges, Output<float> out) const {
    if (!pass.kernel(pass.tile, bags_, edges, out.from(0, pass.column))) throw InvalidInput{};
  }

  const Rows& rows_;
  const Bags& bags_;
  const Pooling& pooling_;
  const TileFamily& family_;
};

Reduce reduce_of(const Bags& bags, const Pooling& pooling) {
  return pooling.mode == Mode::kMax ? Reduce::kMax
         : bags.weights             ? Reduce::kWeighted
                                    : Reduce::kSum;
}

void run_block(const Rows& rows, const Bags& bags, const Pooling& pooling, Edges edges,
               Output<float> out) {
  const Reduce reduce = reduce_of(bags, pooling);
  const auto family = [&](Codes codes) {
    const auto at = [&](Cache cache) {
      return tile_family(rows.storage, bags.indices.wide, reduce, codes, cache);
    };
    // Only narrow tiles are built for the second level, and they take no row in several passes.
    const TileFamily* second = rows.cache == Cache::kSecond ? at(Cache::kSecond) : nullptr;
    return second && rows.dim <= second->max_vectors * kLanes ? second : at(Cache::kFirst);
  };
  if (is_float(rows.storage) && reduce != Reduce::kMax &&
      rows.count * value_bytes(rows.storage, rows.dim) >= kLeastBytesInMemory &&
      edges.lookups() >= kWideRowsTogether * edges.bags() &&
      rows.dim > kMostPassesInMemory * family(Codes::kConverted)->max_vectors * kLanes)
    return sum_wide_rows(rows, bags, pooling, edges, out);
  const bool is_worth_it =
      pooling.subnormals &&
      edges.lookups() >= std::max(kLeastSubnormalLookups, kLeastSubnormalBag * edges.bags());
  const TileFamily* faster = is_worth_it ? family(Codes::kSubnormal) : nullptr;
  if (faster && rows.dim >= faster->run * kLanes) {
    if (const simd::RangeWatch watch; watch.applies()) {
      Tiling(rows, bags, pooling, *faster).run(edges, out);
      if (!watch.saw_fault()) {
        subnormal_lookups += edges.lookups();
        return;
      }
    }
  }
  Tiling(rows, bags, pooling, *family(Codes::kConverted)).run(edges, out);
}

// For int32 ids that have no tiles of their own.
void run_widened(const Rows& rows, const Bags& bags, const Pooling& pooling, Edges edges,
                 Output<float> out) {
  Scratch scratch;
  int64_t starts[kBagsPerBlock + 1];
  starts[0] = 0;
  for (Edges part{edges.first, edges.first}; part.last < edges.last; part.first = part.last) {
    const int64_t begin = *part.first;
    while (part.last < edges.last && part.lookups() < kWidenedAtOnce) {
      ++part.last;
      starts[part.bags()] = part.lookups();
    }
    // With those whose rows are fetched on the way.
    const int64_t count = std::min(part.lookups() + pooling.prefetch, bags.indices.count - begin);
    auto* const ids = reinterpret_cast<int64_t*>(scratch.take(count * sizeof(int64_t)));
    widen(bags.indices.slice(begin, count), ids);
    const auto* weights = static_cast<const uint8_t*>(bags.weights);
    run_block(rows, {{ids, count, true}, {}, weights ? weights + 4 * begin : nullptr}, pooling,
              {starts, starts + part.bags()}, out.from(part.first - edges.first));
  }
}

// Since the last such call: this thread's look-ups that were summed as subnormals, those whose tile
// prefetched to the second level, and whether anything else did. No result could tell a test.
struct PathsTaken : Runner {
  explicit PathsTaken(Value) {}
  void run(Call& call) const override {
    const int64_t counts[] = {std::exchange(subnormal_lookups, 0),
                              std::exchange(second_level_lookups, 0),
                              took_second_level.exchange(false)};
    std::memcpy(call.result(Dtype::kInt64, {3}).data, counts, sizeof counts);
  }
};

[[maybe_unused]] const bool registered = register_runner<PathsTaken>("paths_taken");

}  // namespace

void run_tiles(const Rows& rows, const Bags& bags, const Pooling& pooling, int64_t first,
               int64_t last, Output<float> out) {
  const bool has_tiles = bags.indices.wide ||
                         (reduce_of(bags, pooling) == Reduce::kSum && rows.cache == Cache::kFirst);
  int64_t copy[kBagsPerBlock + 1];
  for (int64_t bag = first; bag < last; bag += kBagsPerBlock) {
    const Edges edges = checked_edges(bags, bag, std::min(kBagsPerBlock, last - bag), copy);
    (has_tiles ? run_block : run_widened)(rows, bags, pooling, edges, out.from(bag - first));
  }
}

}  // namespace dispatch
