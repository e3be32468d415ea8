#include "bags/pooling.h"

#include <algorithm>

#include "bags/filter.h"
#include "bags/normalize.h"
#include "decode.h"
#include "runtime/binding.h"

namespace dispatch {
namespace {

// Wide rows take several passes. From memory they go a few look-ups at a time, so that a row's
// parts are read together. A cached table takes long passes, whose columns may fit a nearer cache.
constexpr int64_t kLookupsPerPass = 32;
constexpr int64_t kCachedBagsPerPass = 2048;
constexpr double kCachedBytes = 4 << 20;
constexpr int64_t kBagsPerBlock = 256;

int floor_log2(int64_t value) { return 63 - __builtin_clzll(value); }

// Runs the tile kernels that cover a row.
class Tiling {
 public:
  Tiling(const Rows& rows, const Bags& bags, const Pooling& pooling)
      : rows_(rows),
        bags_(bags),
        pooling_(pooling),
        family_(tile_family(rows.storage, bags.indices.wide,
                            pooling.mode == Mode::kMax ? Reduce::kMax
                            : bags.weights             ? Reduce::kWeighted
                                                       : Reduce::kSum)) {}

  void run(int64_t first, int64_t last, Output<float> out) const {
    const int64_t vectors = ceil_div(rows_.dim, kLanes);
    if (vectors <= family_.max_vectors) return run_tile(0, vectors, first, last, out);
    const int64_t step = vectors_per_pass(vectors);
    const bool is_cached =
        1.0 * rows_.count * value_bytes(rows_.storage, rows_.dim) <= kCachedBytes;
    for (int64_t bag = first, end; bag < last; bag = end) {
      end = is_cached ? std::min(last, bag + kCachedBagsPerPass)
                      : block_end(bags_, bag, last, kLookupsPerPass);
      for (int64_t start = 0; start < vectors; start += step) {
        run_tile(start, std::min(step, vectors - start), bag, end, out.from(bag - first));
      }
    }
  }

 private:
  // Passes of about equal width, in whole runs of the decoder and, where rows start on cache
  // lines, in whole lines.
  int64_t vectors_per_pass(int64_t vectors) const {
    int run = 1;
    with_storage(rows_.storage, [&](auto storage) { run = simd::Decoder<storage()>::kRun; });
    if (!is_quantized(rows_.storage) && rows_.stride % kCacheLine == 0)
      run = kCacheLine / vector_bytes(rows_.storage);
    const int64_t widest = family_.max_vectors / run * run;
    return round_up(ceil_div(vectors, ceil_div(vectors, widest)), run);
  }

  void run_tile(int64_t start, int64_t vectors, int64_t first, int64_t last,
                Output<float> out) const {
    const int64_t column = start * kLanes, offset = start * vector_bytes(rows_.storage);
    const int64_t end = std::min(rows_.dim, column + vectors * kLanes);
    // A whole vector, or for a shorter row the largest power of two of its bytes.
    const int piece = 1 << floor_log2(std::min<int64_t>(value_bytes(rows_.storage, end),
                                                        vector_bytes(rows_.storage)));
    Tile tile{rows_, LastVector(rows_.storage, end, piece), pooling_.prefetch,
              pooling_.mode == Mode::kMean};
    tile.rows.values += offset;
    tile.last.offset -= offset;
    tile.last.column -= column;
    const TileKernel kernel = kernel_for(tile, vectors, end % kLanes == 0);
    if (!kernel(tile, bags_, first, last, out.from(0, column))) throw InvalidInput{};
  }

  TileKernel kernel_for(const Tile& tile, int64_t vectors, bool is_whole) const {
    if (tile.last.bytes < vector_bytes(rows_.storage))
      return family_.short_rows[floor_log2(tile.last.bytes)];
    if (!is_whole) return family_.overlap[vectors];
    const bool starts_on_lines =
        (reinterpret_cast<uintptr_t>(tile.rows.values) | rows_.stride) % kCacheLine == 0;
    return starts_on_lines ? family_.line[vectors] : family_.whole[vectors];
  }

  const Rows& rows_;
  const Bags& bags_;
  const Pooling& pooling_;
  const TileFamily& family_;
};

// Corrects a bag that was pooled without its pruned rows.
void count_zero_rows(float* row, int64_t dim, Mode mode, int64_t kept, int64_t pruned) {
  if (pruned == 0) return;
  const double share = static_cast<double>(kept) / static_cast<double>(kept + pruned);
  for (int64_t column = 0; mode == Mode::kMean && column < dim; ++column)
    row[column] = static_cast<float>(row[column] * share);
  for (int64_t column = 0; mode == Mode::kMax && column < dim; ++column)
    row[column] = row[column] < 0 ? 0 : row[column];
}

}  // namespace

Mode mode_named(const std::string& name) {
  return name == "max" ? Mode::kMax : name == "mean" ? Mode::kMean : Mode::kSum;
}

void pool_bags(const Rows& rows, const Bags& bags, const Pooling& pooling, int64_t first,
               int64_t last, Output<float> out) {
  // With no columns there is nothing to pool, but the filter still checks the input.
  const bool filters = pooling.skip || pooling.padding >= 0 || pooling.positional ||
                       pooling.remapping.data || rows.dim == 0;
  if (!filters && !pooling.l2_normalize) return Tiling(rows, bags, pooling).run(first, last, out);
  BagFilter filter(rows.count, pooling);
  for (int64_t bag = first, end; bag < last; bag = end) {
    end = block_end(bags, bag, last, kLookupsPerBlock);
    const Output<float> block = out.from(bag - first);
    if (filters) {
      const Bags kept = filter.apply(bags, bag, end);
      if (rows.dim) Tiling(rows, kept, pooling).run(0, end - bag, block);
      for (int64_t row = 0; pooling.remapping.data && row < end - bag; ++row) {
        count_zero_rows(block.row(row), rows.dim, pooling.mode, kept.edge(row + 1) - kept.edge(row),
                        filter.pruned(row));
      }
    } else {
      Tiling(rows, bags, pooling).run(bag, end, block);
    }
    for (int64_t row = 0; pooling.l2_normalize && row < end - bag; ++row) {
      normalize(block.row(row), rows.dim);
    }
  }
}

int64_t block_end(const Bags& bags, int64_t first, int64_t last, int64_t lookups) {
  const int64_t start = std::clamp<int64_t>(bags.edge(first), 0, bags.indices.count);
  const int64_t limit = std::min(last, first + kBagsPerBlock);
  int64_t end = first + 1;
  while (end < limit && bags.edge(end) < start + lookups) ++end;
  return end;
}

void check_ends(const Bags& bags, int64_t count) {
  if (bags.edge(0) != 0 || bags.edge(count) != bags.indices.count) throw InvalidInput{};
}

std::vector<int64_t> split_by_lookups(const Bags& bags, int64_t count, int64_t parts) {
  // A bag costs about one look-up more than it holds. Bad offsets only make the parts uneven.
  const auto work_before = [&](int64_t bag) { return static_cast<double>(bags.edge(bag)) + bag; };
  std::vector<int64_t> boundaries(parts + 1, count);
  boundaries[0] = 0;
  for (int64_t part = 1; part < parts; ++part) {
    const double share = static_cast<double>(bags.indices.count + count) * part / parts;
    int64_t low = boundaries[part - 1], high = count;
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      work_before(middle) < share ? low = middle + 1 : high = middle;
    }
    boundaries[part] = low;
  }
  return boundaries;
}

double pooling_nanoseconds(const Rows& rows, int64_t lookups, int64_t bags, int64_t other_bytes) {
  const double bytes = static_cast<double>(value_bytes(rows.storage, rows.dim));
  const double miss = bytes * rows.count + other_bytes > kCachedBytes ? 8 + bytes / 16 : 0;
  const double row = 1 + 0.04 * rows.dim;
  return lookups * (row + miss) + 2 * bags * row;
}

}  // namespace dispatch
