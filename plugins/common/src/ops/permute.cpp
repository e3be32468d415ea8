// `permute_pooled_embeddings` and `permute_sparse_features`.
#include <algorithm>

#include "jagged/items.h"
#include "runtime/parallel.h"

namespace dispatch {
namespace {

// A run of bytes or items: where it goes, where it comes from, and how long it is.
struct Segment {
  int64_t target, source, size;
};

class PermutePooledEmbeddings : public Runner {
 public:
  explicit PermutePooledEmbeddings(Value settings) : threads_(settings.at("threads").integer()) {}

  void run(Call& call) const override {
    const Array pooled = call["pooled"].array();
    require(pooled.has_direct_rows(), "contiguous rows");
    const Integers columns = call["segments"].integers();
    const int64_t rows = pooled.shape[0], width = pooled.shape[1], size = pooled.itemsize;
    std::vector<Segment> segments(columns.count / 3);
    for (int64_t at = 0; at + 2 < columns.count; at += 3) {
      const int64_t target = columns[at], source = columns[at + 1], count = columns[at + 2];
      require(std::min({target, source, count}) >= 0 && std::max(target, source) <= width - count,
              "segments within a row");
      segments[at / 3] = {target * size, source * size, count * size};
    }
    const Array out = call.result_like(pooled, pooled.shape, 2);
    const Schedule schedule(
        threads_, copying_nanoseconds(rows * columns.count / 3, 1.0 * rows * width * size));
    schedule.run_ranges(rows, 1, [&](int64_t first, int64_t last) {
      const int64_t stride = pooled.strides[0];
      for (int64_t row = first; row < last; ++row) {
        uint8_t* const target = out.data + row * out.strides[0];
        const uint8_t* const source = pooled.data + row * stride;
        for (const Segment& segment : segments) {
          // Reads that jump about defeat the hardware, so the next row is fetched in order.
          const uintptr_t next = reinterpret_cast<uintptr_t>(source) + stride + segment.target;
          for (int64_t line = 0; line < std::min(segment.size, kMostBytesAhead); line += kCacheLine)
            prefetch(next + line);
          copy_bytes(target + segment.target, source + segment.source, segment.size);
        }
      }
    });
  }

 private:
  static constexpr int64_t kMostBytesAhead = 1024;
  int threads_;
};

class PermuteSparseFeatures : public Runner {
 public:
  explicit PermuteSparseFeatures(Value settings) : threads_(settings.at("threads").integer()) {}

  void run(Call& call) const override {
    const Integers order = call["permutation"].integers(), counts = call["lengths"].integers();
    const Items lengths(call["lengths"], 1), values(call["values"], 1);
    require(lengths.array.ndim == 2, "lengths of [features, batch]");
    const int64_t features = lengths.array.shape[0], batch = lengths.array.shape[1];
    const int64_t total = values.array.shape[0];
    std::vector<int64_t> starts(features + 1);
    for (int64_t feature = 0; feature < features; ++feature) {
      starts[feature + 1] =
          starts[feature] +
          sum_of_lengths(counts, feature * batch, (feature + 1) * batch, total - starts[feature]);
    }
    if (starts[features] != total) throw InvalidInput{};

    // Features that stay neighbours move as one, as the bags of a rank's batch do.
    std::vector<Segment> rows, items;
    int64_t moved = 0;
    for (int64_t position = 0; position < order.count; ++position) {
      const int64_t feature = order[position];
      if (feature < 0 || feature >= features) throw InvalidInput{};
      if (rows.empty() || rows.back().source + rows.back().size != feature) {
        rows.push_back({position, feature, 0});
        items.push_back({moved, starts[feature], 0});
      }
      const int64_t size = starts[feature + 1] - starts[feature];
      rows.back().size += 1;
      items.back().size += size;
      moved += size;
    }
    move(call, lengths, rows, order.count);
    move(call, values, items, moved);
    if (call["weights"].is_none()) return call.none_result();
    const Items weights(call["weights"], 1);
    require(weights.array.shape[0] == total, "a weight for each value");
    move(call, weights, items, moved);
  }

 private:
  // Threads share out the result's items, however unevenly the features hold them.
  void move(Call& call, const Items& from, const std::vector<Segment>& segments,
            int64_t count) const {
    uint8_t* const to = from.result(call, {count});
    const int64_t size = from.item_bytes;
    const Schedule schedule(
        threads_, copying_nanoseconds(static_cast<int64_t>(segments.size()), 1.0 * count * size));
    schedule.run_ranges(count, 1, [&](int64_t first, int64_t last) {
      for (const Segment& segment : segments) {
        const int64_t begin = std::max(first, segment.target),
                      end = std::min(last, segment.target + segment.size);
        if (begin >= end) continue;
        copy_bytes(to + begin * size,
                   from.array.data + (segment.source + begin - segment.target) * size,
                   (end - begin) * size);
      }
    });
  }

  int threads_;
};

[[maybe_unused]] const bool registered =
    register_runner<PermutePooledEmbeddings>("permute_pooled_embeddings") &&
    register_runner<PermuteSparseFeatures>("permute_sparse_features");

}  // namespace
}  // namespace dispatch
