// Products on cuBLAS, with the kernels that lay out what it cannot read and finish what it leaves.
#include <memory>

#include "ops/gemm_math.cuh"
#include "runtime/cublas.h"
#include "runtime/memory.h"

namespace dispatch {
namespace {

// Tensor cores multiply int8 only where both operands run along K, in lines of whole such units.
constexpr int kLineUnit = 16;
// And only into whole groups of so many columns.
constexpr int kColumnUnit = 4;

// Matrices that cuBLAS can read, perhaps a copy. `stride` is the step of the slower axis.
struct Operand {
  const uint8_t* data;
  int itemsize;
  Order order;
  int64_t lines, depth, stride;
  std::unique_ptr<Buffer> copy;

  Operand(const Matrix& matrix, int bytes)
      : data(matrix.array.data),
        itemsize(bytes),
        order(matrix.order),
        lines(matrix.lines),
        depth(matrix.depth),
        stride(order == Order::kLineByLine ? depth : lines) {}

  // `as_it_is` is the order that cuBLAS does not transpose on this side.
  ColumnMajor from(int64_t matrix, int64_t step, Order as_it_is) const {
    return {data + matrix * lines * depth * itemsize, order != as_it_is, stride,
            step * lines * depth};
  }
};

int64_t matrices_in(const Matrix& matrix) {
  return matrix.order == Order::kPanels ? 1 : matrix.array.size / (matrix.lines * matrix.depth);
}

// A row-major `a @ b` is the column-major product of their transposes, in the other order.
void multiply_run(Type type, const Operand& a, const Operand& b, const Runs& runs, size_t run,
                  void* out) {
  const auto [a_first, b_first] = runs.starts[run];
  multiply_with_cublas({type, b.from(b_first, runs.b_step, Order::kDepthByDepth),
                        a.from(a_first, runs.a_step, Order::kLineByLine), b.lines, a.lines, a.depth,
                        runs.length, out});
}

// [panels, depth, words] to [depth, panels, words], in words of 16 bits.
struct UnpackJob {
  const uint16_t* panels;
  int64_t count, depth;
  int words;
  uint16_t* out;
};

DISPATCH_KERNEL(kBlock) unpack_panels(const UnpackJob job) {
  const Team team(job.words);
  for (int64_t item = team.index(); item < job.depth * job.count; item += team.count()) {
    const int64_t source = item % job.count * job.depth + item / job.count;
    job.out[item * job.words + team.lane] =
        load<uint16_t>(job.panels, source * job.words + team.lane);
  }
}

void unpack(Operand& b) {
  const int64_t panels = ceil_div(b.lines, kPanel);
  const int words = kPanel * b.itemsize / 2;
  b.stride = panels * kPanel;
  b.copy = std::make_unique<Buffer>(b.depth * b.stride * b.itemsize);
  launch(unpack_panels, grid_for(b.depth * panels * words),
         {reinterpret_cast<const uint16_t*>(b.data), panels, b.depth, words,
          b.copy->data<uint16_t>()});
  b.data = b.copy->data();
  b.order = Order::kDepthByDepth;
}

struct FinishJob {
  float* out;
  int64_t size, columns;
  FloatMath math;
};

DISPATCH_KERNEL(kBlock) add_bias_and_activate(const FinishJob job) {
  for (int64_t index = grid_thread(); index < job.size; index += grid_threads()) {
    job.out[index] = job.math.finish(job.out[index], index % job.columns);
  }
}

struct LineJob {
  Matrix matrix;
  int64_t matrices, lines, words;  // The shape of `out`.
  int* out;
};

// A thread moves four words. Neighbours take one place in four lines, or one line's next words.
DISPATCH_KERNEL(kBlock) lay_along_depth(const __grid_constant__ LineJob job) {
  const Matrix& matrix = job.matrix;
  const bool is_along_depth = matrix.order == Order::kLineByLine;
  const int64_t across = is_along_depth ? job.words / 4 : job.words;
  const int64_t down = is_along_depth ? job.lines : ceil_div(job.lines, 4);
  for (int64_t item = grid_thread(); item < job.matrices * down * across; item += grid_threads()) {
    const int64_t number = item / across / down;
    const int64_t line = item / across % down * (is_along_depth ? 1 : 4);
    const int64_t word = item % across * (is_along_depth ? 4 : 1);
    int words[4];
    Int8Math::fetch(matrix, number * matrix.lines * matrix.depth, line, word, words);
    int* out = job.out + (number * job.lines + line) * job.words + word;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (is_along_depth) out[i] = words[i];
      if (!is_along_depth && line + i < job.lines) out[i * job.words] = words[i];
    }
  }
}

// Makes it signed, along K, and padded with zeros, unless it is all that already.
void lay_out(const Matrix& matrix, Operand& operand, int64_t lines) {
  const bool is_ready = matrix.array.type == Type::kInt8 && matrix.order == Order::kLineByLine &&
                        matrix.lines == lines && matrix.depth % kLineUnit == 0 &&
                        is_aligned(operand.data, kLineUnit);
  if (is_ready) return;
  operand.order = Order::kLineByLine;
  operand.lines = lines;
  operand.depth = operand.stride = ceil_div(matrix.depth, kLineUnit) * kLineUnit;
  const int64_t matrices = matrices_in(matrix), bytes = matrices * lines * operand.depth;
  operand.copy = std::make_unique<Buffer>(bytes);
  operand.data = operand.copy->data();
  launch(lay_along_depth, grid_for(bytes / kLineUnit),
         {matrix, matrices, lines, operand.depth / 4, operand.copy->data<int>()});
}

struct LineSumJob {
  const uint8_t* lines;
  int64_t count, words;
  int* sums;
};

DISPATCH_KERNEL(kBlock) sum_lines(const LineSumJob job) {
  const Team warp(kWarp);
  for (int64_t line = warp.index(); line < job.count; line += warp.count()) {
    int sum = 0;
    for (int64_t word = warp.lane; word < job.words; word += kWarp) {
      sum = Int8Math::add_values(load<int>(job.lines, line * job.words + word), sum);
    }
    sum = warp.sum(sum);
    if (!warp.lane) job.sums[line] = sum;
  }
}

// The sums of an operand's lines, which only the other one's zero point needs.
class LineSums {
 public:
  LineSums(const Matrix& matrix, const Operand& operand, bool is_needed)
      : lines_(operand.lines),
        count_(is_needed ? matrices_in(matrix) * lines_ : 0),
        sums_(count_ * sizeof(int)) {
    launch(sum_lines, grid_for(count_ * kWarp),
           {operand.data, count_, operand.depth / 4, sums_.data<int>()});
  }

  const int* of(int64_t matrix) const {
    return count_ ? sums_.data<int>() + matrix * lines_ : nullptr;
  }

 private:
  int64_t lines_, count_;
  Buffer sums_;
};

// `sums` has `padded_n` columns. If that is `n`, it is `out` itself.
struct ZeroPointJob {
  const int* sums;
  int* out;
  int64_t batches, m, n, padded_n;
  const int *row_sums, *column_sums;
  int64_t a_step, b_step;
  Int8Math math;
};

DISPATCH_KERNEL(kBlock) subtract_zero_points(const ZeroPointJob job) {
  for (int64_t item = grid_thread(); item < job.batches * job.m * job.n; item += grid_threads()) {
    const int64_t batch = item / job.n / job.m;
    const int64_t row = batch * job.a_step * job.m + item / job.n % job.m;
    const int64_t column = batch * job.b_step * job.padded_n + item % job.n;
    const int sum = job.sums[item / job.n * job.padded_n + item % job.n];
    job.out[item] = job.math.finish(sum, job.row_sums ? load<int>(job.row_sums, row) : 0,
                                    job.column_sums ? load<int>(job.column_sums, column) : 0);
  }
}

}  // namespace

void cublas_gemm(Product product, const Runs& runs, Array bias, bool relu) {
  const Type type = product.a.type;
  require(type == product.b.type && (type == Type::kFloat32 || type == Type::kFloat16),
          "two float32 or two float16 matrices");
  const int itemsize = type == Type::kFloat32 ? 4 : 2;
  Operand a(left_of(product), itemsize), b(right_of(product), itemsize);
  if (b.order == Order::kPanels) unpack(b);
  for (size_t run = 0; run < runs.starts.size(); ++run) {
    multiply_run(type, a, b, runs, run,
                 product.out.data + 4 * run * runs.length * a.lines * b.lines);
  }
  if (!is_given(bias) && !relu) return;
  launch(add_bias_and_activate, grid_for(product.out.size),
         {reinterpret_cast<float*>(product.out.data), product.out.size, product.n,
          float_math(bias, relu)});
}

void cublas_gemm_int8(Product product, const Runs& runs, int a_zero_point, int b_zero_point) {
  const Int8Math math = int8_math(product, a_zero_point, b_zero_point);
  Operand a(left_of(product), 1), b(right_of(product), 1);
  lay_out(left_of(product), a, product.m);
  lay_out(right_of(product), b, ceil_div(product.n, kColumnUnit) * kColumnUnit);
  const LineSums row_sums(left_of(product), a, math.b_zero);
  const LineSums column_sums(right_of(product), b, math.a_zero);
  const int64_t rows = runs.length * product.m;
  const bool is_padded = b.lines != product.n;
  const Buffer padded(is_padded ? rows * b.lines * sizeof(int) : 0);
  for (size_t run = 0; run < runs.starts.size(); ++run) {
    int* const out = reinterpret_cast<int*>(product.out.data) + run * rows * product.n;
    int* const sums = is_padded ? padded.data<int>() : out;
    multiply_run(Type::kInt8, a, b, runs, run, sums);
    if (!is_padded && !math.a_zero && !math.b_zero) continue;
    const auto [a_first, b_first] = runs.starts[run];
    launch(subtract_zero_points, grid_for(rows * product.n),
           {sums, out, runs.length, product.m, product.n, b.lines, row_sums.of(a_first),
            column_sums.of(b_first), runs.a_step, runs.b_step, math});
  }
}

}  // namespace dispatch
