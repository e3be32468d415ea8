// A block of `b`, kc by nc, stays in the second-level cache while m0 rows of `a` at a time, in the
// first-level cache, pass along it.
#include "gemm/driver.h"

#include "runtime/parallel.h"

namespace dispatch::gemm {
namespace {

constexpr int kTasksPerThread = 4;
constexpr int64_t kShallow = 64;

int width_index(int64_t columns) { return 63 - __builtin_clzll(columns / kVectorColumns); }

// Moves past `columns`, which must end a panel unless one vector at most follows.
void advance(Tiles& tiles, const TileSet& set, int64_t columns) {
  tiles.b.data += columns / kPanelColumns * tiles.b.panel;
  tiles.b.data += columns % kPanelColumns / kVectorColumns * set.vector_bytes;
  tiles.c += columns * kSumBytes;
  if (tiles.column_terms) tiles.column_terms += columns * kSumBytes;
}

// A tile that is wider than the columns left, so its sums live outside the result.
void multiply_ragged(Tiles tiles, const TileSet& set, int64_t rows, int64_t columns) {
  constexpr int64_t kStride = kPanelColumns * kSumBytes;
  alignas(kCacheLine) uint8_t sums[TileSet::kMaxRows][kStride], terms[kStride] = {};
  const auto copy = [bytes = columns * kSumBytes](uint8_t* target, const uint8_t* source) {
    constexpr int kHalf = kStride / 2;
    if (bytes < kHalf) return copy_short(opaque(target), source, bytes);
    std::memcpy(target, source, kHalf);
    std::memcpy(target + bytes - kHalf, source + bytes - kHalf, kHalf);
  };
  uint8_t* c = std::exchange(tiles.c, sums[0]);
  const int64_t stride = std::exchange(tiles.c_stride, kStride);
  for (int64_t row = 0; row < rows && tiles.resumes; ++row) {
    std::memset(sums[row], 0, kStride);
    copy(sums[row], c + row * stride);
  }
  if (tiles.column_terms) copy(terms, std::exchange(tiles.column_terms, terms));
  tiles.count = 1;
  set.kernels[columns > kVectorColumns][rows - 1](tiles);
  for (int64_t row = 0; row < rows; ++row) copy(c + row * stride, sums[row]);
}

}  // namespace

void multiply_strip(Tiles tiles, const TileSet& set, int64_t n0, int64_t rows, int64_t columns) {
  const int widest = width_index(n0);
  for (int width = widest; width >= 0 && columns > 0; --width) {
    // Less than a panel is one ragged tile, unless it is a whole vector.
    if (widest > 0 && columns < kPanelColumns && columns != kVectorColumns) break;
    tiles.count = columns / kVectorColumns >> width;
    if (tiles.count == 0) continue;
    set.kernels[width][rows - 1](tiles);
    const int64_t done = tiles.count * kVectorColumns << width;
    advance(tiles, set, done);
    columns -= done;
  }
  if (columns > 0) multiply_ragged(tiles, set, rows, columns);
}

void Arithmetic::multiply_block(const Block& block, const Blocking& blocking) const {
  each_strip({0, block.rows.count}, blocking.m0, [&](Span strip) {
    multiply_strip(block.tiles.from_row(strip.first), *tiles, blocking.n0, strip.count,
                   block.columns.count);
    if (block.ends_sums) finish_strip(block, strip);
  });
}

void Arithmetic::finish_strip(const Block& block, Span strip) const {
  if (block.tiles.relu) return;
  const Tiles& all = block.tiles;
  activate(activation, all.c + strip.first * all.c_stride, all.c_stride, strip.count,
           block.columns.count);
}

namespace {

class Task {
 public:
  Task(const Product& product, const Blocking& blocking, const Arithmetic& arithmetic)
      : k_(product.k), blocking_(blocking), arithmetic_(arithmetic), scratch_(own_scratch()) {}

  void run(const Matrices& matrices, Span all_rows, Span all_columns) {
    for (int64_t row = all_rows.first; row < all_rows.end();) {
      const Span rows = next_part(row, all_rows.end(), blocking_.mc, 1);
      int64_t depth_done = 0;
      do {  // Also for K = 0, whose result is the bias.
        const Span depth = next_part(depth_done, k_, blocking_.kc, kInt8Group);
        const Left left = arithmetic_.left(matrices, rows, depth, scratch_.left);
        for (int64_t column = all_columns.first; column < all_columns.end();) {
          const Span columns{column, std::min(blocking_.nc, all_columns.end() - column)};
          const RightBlock right = arithmetic_.right(matrices, depth, columns, scratch_.right);
          uint8_t* c = matrices.c + row * matrices.c_stride + column * kSumBytes;
          const Tiles tiles{left,
                            right.panels,
                            c,
                            matrices.c_stride,
                            0,
                            ceil_div(depth.count, arithmetic_.group),
                            right.column_terms,
                            depth.first > 0,
                            arithmetic_.activation == Activation::kRelu && depth.end() == k_};
          arithmetic_.multiply_block(
              {matrices, rows, {column, right.columns}, tiles, right.spare, depth.end() == k_},
              blocking_);
          column += right.columns;
        }
        depth_done = depth.end();
      } while (depth_done < k_);
      row = rows.end();
    }
  }

 private:
  struct Buffers {
    Scratch left, right;
  };

  static Buffers& own_scratch() {
    thread_local Buffers buffers;
    return buffers;
  }

  const int64_t k_;
  const Blocking& blocking_;
  const Arithmetic& arithmetic_;
  Buffers& scratch_;
};

// How large a part of one product a task takes.
struct Cut {
  int64_t rows, columns;
};

// Each part reads its own rows and columns, so the cut with the least to read and copy wins.
Cut cut_into(int64_t parts, const Product& product, const Blocking& blocking,
             const Arithmetic& arithmetic) {
  constexpr double kCopying = 4;
  const int64_t tile_width = std::max<int64_t>(blocking.n0, kPanelColumns);
  Cut best{product.m, product.n};
  double least = 0;
  for (int64_t across = 1; across <= parts && parts > 1; ++across) {
    const Cut cut{std::min(product.m, round_up(ceil_div(product.m, parts / across), blocking.m0)),
                  std::min(product.n, round_up(ceil_div(product.n, across), tile_width))};
    const double cost = 0.05 * cut.rows * cut.columns +
                        cut.rows * (arithmetic.copies_left ? kCopying : 1) +
                        cut.columns * (arithmetic.copies_right ? kCopying : 1);
    if (across == 1 || cost < least) best = cut, least = cost;
  }
  return best;
}

}  // namespace

Blocking::Blocking(Value settings)
    : packs_left(settings.at("strategy").text() == "reshaped"),
      packs_right(settings.at("strategy").text() != "native"),
      m0(settings.at("m0").integer()),
      n0(settings.at("n0").integer()),
      mc(settings.at("mc").integer()),
      nc(settings.at("nc").integer()),
      kc(settings.at("kc").integer()),
      threads(settings.at("threads").integer()) {
  require(m0 >= 1 && m0 <= TileSet::kMaxRows && n0 >= kVectorColumns && (n0 & (n0 - 1)) == 0 &&
              width_index(n0) < TileSet::kWidths,
          "a tile within the table");
  require(mc > 0 && nc > 0 && nc % kPanelColumns == 0 && kc > 0 && kc % kInt8Group == 0,
          "blocks of whole panels and steps");
}

void multiply(const Product& product, const Blocking& blocking, const Arithmetic& arithmetic) {
  require(arithmetic.tiles->kernels[width_index(blocking.n0)][blocking.m0 - 1], "a known tile");
  const int64_t m = product.m, n = product.n, k = product.k, batches = product.batches;
  if (m == 0 || n == 0 || batches == 0) return;
  // Reading `b` takes about as long as multiplying three rows by it.
  const double products = (m + 3.0) * (n + 1.0 * kVectorColumns) * (k + 4.0);
  const Schedule schedule(blocking.threads, batches * (20 + products / (48 * arithmetic.speed)));
  if (schedule.threads() == 1) {  // A small product has no time for the divisions below.
    return schedule.run_alone([&] {
      Task task(product, blocking, arithmetic);
      for (int64_t at = 0; at < batches; ++at) task.run(product.matrices(at), {0, m}, {0, n});
    });
  }
  // Shallow blocks read `b` along its rows, which narrow parts would cut short.
  const int64_t each = blocking.kc <= kShallow ? 1 : kTasksPerThread;
  const int64_t tasks = std::min(schedule.tasks(), each * schedule.threads());
  const int64_t even = tasks / schedule.threads() * schedule.threads();
  const Cut cut = cut_into(ceil_div(even, batches), product, blocking, arithmetic);
  const int64_t across = ceil_div(n, cut.columns), parts = across * ceil_div(m, cut.rows);
  schedule.run_ranges(batches * parts, 1, [&](int64_t first, int64_t last) {
    Task task(product, blocking, arithmetic);
    for (int64_t unit = first; unit < last; ++unit) {
      const int64_t part = unit % parts;
      const int64_t row = part / across * cut.rows, column = part % across * cut.columns;
      task.run(product.matrices(unit / parts), {row, std::min(cut.rows, m - row)},
               {column, std::min(cut.columns, n - column)});
    }
  });
}

}  // namespace dispatch::gemm
