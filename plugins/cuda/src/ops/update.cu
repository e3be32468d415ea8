// An optimizer step. One team sums each used row's gradient and updates it, unless listing the
// uses met a fault. So nothing is written before all input has passed, and the host need not wait.
#include <cmath>

#include "ops/rounding.cuh"
#include "ops/uses.cuh"

namespace dispatch {
namespace {

struct UpdateJob {
  Uses uses;
  Step step;
  Faults faults;
};

// Some columns of one row: their weights and their gradient.
struct Piece {
  Columns columns;
  float w[kPiece], g[kPiece];
};

// Plain rows take one whole piece from each thread, which leaves few registers and no loop.
template <Rule R, bool IsPlain>
class RowUpdate {
 public:
  DISPATCH_DEVICE RowUpdate(const UpdateJob& job, const Uses& uses, const Entry& first)
      : job_(job),
        uses_(uses),
        first_(first),
        number_(uses.table_of(first.key)),
        table_(uses.tables[number_]),
        row_(uses.row_of(first.key)) {}

  DISPATCH_DEVICE void run(const Team& team) const {
    // Only offsets that changed while they were read can pair the halves of two keys.
    if (row_ >= table_.rows) return;
    const int64_t dim = table_.dim, start = team.lane * kPiece, stride = team.size * kPiece;
    Piece piece{{start, dim, IsPlain}, {}, {}};
    float row_divisor = 1;
    if constexpr (R == Rule::kRowwiseAdagrad) {
      float* state = reinterpret_cast<float*>(table_.state[0].data) + row_;
      float h = *state, squares = 0;
      // Backwards, so that a lane's first piece stays in registers. The others are read again.
      for (int64_t pass = IsPlain ? 0 : (dim - 1) & -stride; pass >= 0; pass -= stride) {
        const int64_t column = pass + start;
        if (column < dim) piece = read({column, dim, IsPlain});
#pragma unroll
        for (int i = 0; i < kPiece; ++i) squares = fmaf(piece.g[i], piece.g[i], squares);
        if (IsPlain) break;
      }
      squares = team.sum(squares);
      h += dim ? squares / static_cast<float>(dim) : 0;
      __syncwarp(team.mask);  // Every lane has read the state before one writes it.
      if (!team.lane) *state = h;
      row_divisor = sqrtf(h) + job_.step.eps;
    }
    for (int64_t column = start; column < dim; column += stride) {
      if (R != Rule::kRowwiseAdagrad || column != start) piece = read({column, dim, IsPlain});
      take_step(piece, row_divisor);
      if (table_.rate != 0) write(piece);  // 0 times an infinite step is NaN.
      if (IsPlain) break;
    }
  }

 private:
  // With an eps of 0 the divisor can be 0, and then nothing moves.
  DISPATCH_DEVICE static float quotient(float value, float divisor) {
    return divisor == 0 ? 0 : value / divisor;
  }

  DISPATCH_DEVICE int64_t place(const Piece& piece) const {
    return row_ * piece.columns.dim + piece.columns.first;
  }

  DISPATCH_DEVICE int64_t place_in_table(const Piece& piece) const {
    return row_ * table_.stride + piece.columns.first;
  }

  DISPATCH_DEVICE Piece read(Columns columns) const {
    Piece piece{columns, {}, {}};
    load_floats<Access::kWritable>(table_.values, place_in_table(piece), columns.count, piece.w);
    uses_.add_row<IsPlain ? 4 : 2>(piece.g, first_, columns);
    const float decay = R == Rule::kRowwiseAdagrad ? job_.step.weight_decay : 0;
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      if (decay != 0) piece.g[i] = fmaf(decay, piece.w[i], piece.g[i]);
      if (i >= columns.count) piece.g[i] = 0;
    }
    return piece;
  }

  // `state = keep * state + take * g`, or the same with g squared.
  DISPATCH_DEVICE void accumulate(int slot, const Piece& piece, float keep, float take,
                                  bool is_squared, float (&state)[kPiece]) const {
    const Array array{table_.state[slot].data, 0, Type::kFloat32};
    const int count = piece.columns.count;
    load_floats<Access::kWritable>(array, place(piece), count, state);
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      state[i] = fmaf(is_squared ? take * piece.g[i] : take, piece.g[i], keep * state[i]);
    }
    store_floats(reinterpret_cast<float*>(array.data) + place(piece), state, count);
  }

  DISPATCH_DEVICE void take_step(Piece& piece, float row_divisor) const {
    const Step& step = job_.step;
    float first[kPiece] = {}, second[kPiece] = {};
    if (R == Rule::kAdagrad) accumulate(0, piece, 1, 1, true, second);
    if (R == Rule::kAdam) {
      accumulate(0, piece, step.keep[0], step.take[0], false, first);
      accumulate(1, piece, step.keep[1], step.take[1], true, second);
    }
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      float change = piece.g[i];
      if (R == Rule::kRowwiseAdagrad) change = quotient(change, row_divisor);
      if (R == Rule::kAdagrad) change = quotient(change, sqrtf(second[i]) + step.eps);
      if (R == Rule::kAdam) {
        change = quotient(first[i] / step.correction[0],
                          sqrtf(second[i] / step.correction[1]) + step.eps);
        if (step.weight_decay != 0) change = fmaf(step.weight_decay, piece.w[i], change);
      }
      piece.w[i] = fmaf(-table_.rate, change, piece.w[i]);
    }
  }

  DISPATCH_DEVICE void write(const Piece& piece) const {
    const Array& values = table_.values;
    const int count = piece.columns.count;
    if (values.type == Type::kFloat32) {
      return store_floats(reinterpret_cast<float*>(values.data) + place_in_table(piece), piece.w,
                          count);
    }
    const uint32_t seed = row_noise(job_.step.seed, job_.step.number, number_, row_);
    uint64_t halves = 0;
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      const uint32_t noise = column_noise(seed, piece.columns.first + i);
      const uint64_t half = values.type == Type::kFloat16 ? round_to_half(piece.w[i], noise)
                                                          : round_to_bfloat(piece.w[i], noise);
      halves |= half << 16 * i;
    }
    store_bytes(values.data + 2 * place_in_table(piece), halves, 2 * count);
  }

  const UpdateJob& job_;
  const Uses& uses_;
  const Entry& first_;
  int number_;
  const Trained& table_;
  int64_t row_;
};

template <Rule R, bool IsPlain>
__global__ void __maxnreg__(!IsPlain          ? 128
                            : R == Rule::kSgd ? 48
                                              : 56)
    update_rows(const __grid_constant__ UpdateJob job) {
  const Uses uses = job.uses.knowing<IsPlain>();
  const Team team(uses.team_size);
  if (team.index() >= uses.size) return;
  const bool is_refused = has_met_fault(job.faults);
  const Entry entry = uses.entry(static_cast<int>(team.index()));
  if (entry.is_first && !is_refused) RowUpdate<R, IsPlain>(job, uses, entry).run(team);
}

template <bool IsPlain>
auto kernel_for(Rule rule) {
  return rule == Rule::kSgd       ? update_rows<Rule::kSgd, IsPlain>
         : rule == Rule::kAdagrad ? update_rows<Rule::kAdagrad, IsPlain>
         : rule == Rule::kAdam    ? update_rows<Rule::kAdam, IsPlain>
                                  : update_rows<Rule::kRowwiseAdagrad, IsPlain>;
}

Type type_of(Storage storage) {
  if (storage == Storage::kFloat32) return Type::kFloat32;
  if (storage == Storage::kFloat16) return Type::kFloat16;
  require(storage == Storage::kBfloat16, "float tables");
  return Type::kBfloat16;
}

}  // namespace

Step step_of(int rule, uint64_t seed, uint64_t number, double eps, double weight_decay,
             double beta1, double beta2) {
  const auto single = [](double value) { return static_cast<float>(value); };
  const auto correction = [&](double beta) { return single(1 - std::pow(beta, double(number))); };
  return {static_cast<Rule>(rule),
          seed,
          number,
          single(eps),
          single(weight_decay),
          {single(beta1), single(beta2)},
          {single(1 - beta1), single(1 - beta2)},
          {correction(beta1), correction(beta2)}};
}

void table_batched_update(const Pooling& pooling, const Features& features,
                          const std::vector<std::tuple<Rows, float, Array, Array>>& tables,
                          Array indices, Array offsets, int64_t batch, Array weights, Gradient grad,
                          Step step, bool skip) {
  FaultCheck checks(Checks::kBeforeWriting);
  std::vector<Trained> trained;
  for (const auto& [rows, rate, first, second] : tables) {
    const Array values{rows.values, rows.count * rows.dim, type_of(rows.storage)};
    const int64_t stride = rows.stride / (values.type == Type::kFloat32 ? 4 : 2);
    trained.push_back({rows.count, rows.dim, stride, values, {first, second}, rate});
  }
  const Bags bags =
      bags_of(pooling, features, indices, offsets, batch, weights, kNoRow, skip, checks.faults());
  UseList list(pooling, features, trained, bags, grad);
  list.sort_and_sum();
  const Uses& uses = list.uses();
  launch(uses.is_plain() ? kernel_for<true>(step.rule) : kernel_for<false>(step.rule),
         whole_grid_for(indices.size * uses.team_size), {uses, step, checks.faults()});
  checks.finish();
}

}  // namespace dispatch
