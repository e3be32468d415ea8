// Row-wise quantization. The build forbids fusing multiply and add, which would change codes.
#include "device/faults.cuh"
#include "device/rows.cuh"
#include "ops/rowwise.h"
#include "runtime/memory.h"

namespace dispatch {
namespace {

constexpr int kPiece = 8;  // Eight codes fill whole bytes at any bit width.

struct QuantizeJob {
  Array x;
  Rows out;
  int64_t rows, dim;
  int bits, team_size;
  Faults faults;
};

struct RowParams {
  DISPATCH_DEVICE float code_of(float value, float top) const {
    return fminf(fmaxf(rintf((value - bias) * inverse), 0), top);
  }

  float scale, bias, inverse;
};

// The nearest float16 that is not larger. Half a unit of its last place tips the rounding.
DISPATCH_DEVICE float half_below(float value) {
  const float nearest = from_half(to_half(value));
  if (nearest <= value) return nearest;
  return from_half(to_half(value - fmaxf(fabsf(value) * 0x1p-11f, 0x1p-25f)));
}

DISPATCH_DEVICE int load_piece(const QuantizeJob& job, int64_t row, int64_t column,
                               float (&values)[kPiece]) {
  const int count = static_cast<int>(lesser<int64_t>(kPiece, job.dim - column));
  load_floats(job.x, row * job.dim + column, count, values);
  load_floats(job.x, row * job.dim + column + 4, count - 4, values + 4);
  return count;
}

// PyTorch's, unless they leave a value more than a step off. Then they cover the whole row.
DISPATCH_DEVICE RowParams params_of(const QuantizeJob& job, const Team& team, int64_t row,
                                    float low, float high) {
  const bool are_halves = job.out.has_half_params;
  const float top = static_cast<float>((1 << job.bits) - 1);
  const float smallest = are_halves ? 0x1p-24f : 0x1p-126f;
  // Adding 0 turns -0 into +0, whose choice would otherwise depend on the order of comparisons.
  low += 0.0f;
  high += 0.0f;
  RowParams params{(high - low) / top, low, top / (high - low + 1e-8f)};
  if (are_halves) {
    params.bias = from_half(to_half(low));
    params.scale = from_half(to_half((high - params.bias) / top));
  }
  const float step = fmaxf(fabsf((high - params.bias) / top), smallest);
  const auto miss_of = [&](float value) {
    return fabsf(value - params.bias - params.code_of(value, top) * params.scale);
  };
  float miss = 0;
  if (are_halves) {
    if (params.scale == 0) params.scale = 1;
    params.inverse = 1 / params.scale;
    miss = fmaxf(miss_of(low), miss_of(high));
  } else if (high > low && high - low < 0x1p-17f) {
    // Only in so narrow a row does the 1e-8 move a code by half a step.
    for (int64_t column = team.lane * kPiece; column < job.dim; column += team.size * kPiece) {
      float values[kPiece];
      const int count = load_piece(job, row, column, values);
#pragma unroll
      for (int i = 0; i < kPiece; ++i) miss = i < count ? fmaxf(miss, miss_of(values[i])) : miss;
    }
    miss = team.reduce(miss, [](float a, float b) { return fmaxf(a, b); });
  }
  if (!(miss > step)) return params;
  const float bias = are_halves ? half_below(low) : low, wider = (high - bias) / top;
  const float scale = fmaxf(are_halves ? -half_below(-wider) : wider, smallest);
  return is_finite(scale) && is_finite(bias) ? RowParams{scale, bias, 1 / scale} : params;
}

// A team to a row, which it reads twice: the second time from the cache.
DISPATCH_KERNEL(kBlock) quantize_rows(const __grid_constant__ QuantizeJob job) {
  const Team team(job.team_size);
  const bool are_halves = job.out.has_half_params;
  const float top = static_cast<float>((1 << job.bits) - 1);
  float values[kPiece];
  for (int64_t row = team.index(); row < job.rows; row += team.count()) {
    float low = job.dim ? INFINITY : 0, high = -low;
    bool is_good = true;
    for (int64_t column = team.lane * kPiece; column < job.dim; column += team.size * kPiece) {
      const int count = load_piece(job, row, column, values);
#pragma unroll
      for (int i = 0; i < kPiece; ++i) {
        if (i >= count) continue;
        is_good &= is_finite(values[i]);
        low = fminf(low, values[i]);
        high = fmaxf(high, values[i]);
      }
    }
    low = team.reduce(low, [](float a, float b) { return fminf(a, b); });
    high = team.reduce(high, [](float a, float b) { return fmaxf(a, b); });
    const RowParams params = params_of(job, team, row, low, high);
    if (!is_good || !is_finite(params.scale) || !is_finite(params.bias)) {
      report(job.faults, FaultKind::kRow, row);
    }
    uint8_t* out = job.out.values + row * job.out.stride;
    for (int64_t column = team.lane * kPiece; column < job.dim; column += team.size * kPiece) {
      const int count = load_piece(job, row, column, values);
      uint64_t codes = 0;
#pragma unroll
      for (int i = 0; i < kPiece; ++i) {
        const float code = params.code_of(values[i], top);
        if (i < count) codes |= uint64_t{static_cast<uint32_t>(code)} << i * job.bits;
      }
      store_bytes(out + column / kPiece * job.bits, codes, (count * job.bits + 7) / 8);
    }
    if (team.lane) continue;
    const uint64_t stored =
        !are_halves ? __float_as_uint(params.scale) | uint64_t{__float_as_uint(params.bias)} << 32
                    : to_half(params.scale) | to_half(params.bias) << 16;
    store_bytes(out + (job.out.params - job.out.values), stored, are_halves ? 4 : 8);
  }
}

struct ConvertJob {
  Array x;
  float* out;
};

DISPATCH_DEVICE float rounded_at(const Array& x, int64_t index) {
  switch (x.type) {
    case Type::kFloat64:
      return static_cast<float>(load<double>(x.data, index));
    case Type::kInt8:
      return load<int8_t>(x.data, index);
    case Type::kInt16:
      return load<int16_t>(x.data, index);
    case Type::kInt32:
      return static_cast<float>(load<int32_t>(x.data, index));
    case Type::kInt64:
      return static_cast<float>(load<int64_t>(x.data, index));
    case Type::kUint16:
      return load<uint16_t>(x.data, index);
    case Type::kUint32:
      return static_cast<float>(load<uint32_t>(x.data, index));
    case Type::kUint64:
      return static_cast<float>(load<uint64_t>(x.data, index));
    default:
      return load<uint8_t>(x.data, index);
  }
}

DISPATCH_KERNEL(kBlock) convert_to_floats(const ConvertJob job) {
  for (int64_t index = grid_thread(); index < job.x.size; index += grid_threads()) {
    job.out[index] = rounded_at(job.x, index);
  }
}

struct RoundJob {
  Array x, out;
  Faults faults;
};

DISPATCH_KERNEL(kBlock) round_floats(const __grid_constant__ RoundJob job) {
  for (int64_t first = 4 * grid_thread(); first < job.x.size; first += 4 * grid_threads()) {
    const int count = static_cast<int>(lesser<int64_t>(4, job.x.size - first));
    float values[4];
    load_floats(job.x, first, count, values);
    store_rounded(job.out, first, values, count);
    bool overflows = false;
#pragma unroll
    for (const float value : values) {
      const float rounded = job.out.type == Type::kFloat16    ? from_half(to_half(value))
                            : job.out.type == Type::kBfloat16 ? from_bfloat(to_bfloat(value))
                                                              : value;
      overflows |= is_finite(value) && !is_finite(rounded);
    }
    if (overflows) report(job.faults, FaultKind::kRow, 0);
  }
}

struct DequantizeJob {
  Rows rows;
  float* out;
};

DISPATCH_KERNEL(kBlock)
dequantize_rows(const __grid_constant__ DequantizeJob job) {
  const int64_t pieces = pieces_of(job.rows);
  for (int64_t item = grid_thread(); item < job.rows.count * pieces; item += grid_threads()) {
    const int64_t row = item / pieces, piece = item % pieces;
    with_reader(job.rows, piece, [&](auto reader) {
      constexpr int kValues = decltype(reader)::kValues;
      const auto loaded = reader.fetch(row);
      float values[kValues];
#pragma unroll
      for (int i = 0; i < kValues; ++i) values[i] = reader.decode(loaded, i);
      store_floats(job.out + row * job.rows.dim + piece * kValues, values, reader.count);
    });
  }
}

}  // namespace

void quantize_rowwise(Array x, Rows out) {
  const int64_t rows = out.count, dim = out.dim;
  require(x.type != Type::kOpaque, "numbers of at most 64 bits");
  FaultCheck checks;
  const Buffer floats(holds_floats(x) ? 0 : x.size * sizeof(float));
  if (!holds_floats(x)) {
    launch(convert_to_floats, grid_for(x.size), ConvertJob{x, floats.data<float>()});
    x = {floats.data(), x.size, Type::kFloat32};
  }
  const int team_size = team_size_for(ceil_div(dim, kPiece));
  launch(quantize_rows, grid_for(rows * team_size),
         QuantizeJob{x, out, rows, dim, bits_of(out.storage), team_size, checks.faults()});
  checks.finish();
}

void convert_floats(Array x, Array out) {
  require(holds_floats(x) && holds_floats(out), "floats of at most 32 bits");
  FaultCheck checks(Checks::kImmediate);
  launch(round_floats, grid_for(ceil_div(x.size, 4)), {x, out, checks.faults()});
  checks.finish();
}

void dequantize_rowwise(Rows rows, Array out) {
  launch(dequantize_rows, grid_for(rows.dim ? rows.count * pieces_of(rows) : 0),
         DequantizeJob{rows, reinterpret_cast<float*>(out.data)});
}

}  // namespace dispatch
