// Moving values of any type. Neighbouring threads write neighbouring units of up to 16 bytes.
#include "device/moves.cuh"
#include "device/offsets.cuh"
#include "ops/layout.h"
#include "runtime/memory.h"

namespace dispatch {
namespace {

struct JaggedJob {
  const uint8_t* source;
  Offsets offsets;
  int64_t width, item_bytes;
  Array padding;
  int unit;
  uint8_t* out;
};

DISPATCH_KERNEL(kBlock) pad(const __grid_constant__ JaggedJob job) {
  const int64_t row_bytes = job.width * job.item_bytes, size = job.offsets.count * row_bytes;
  for (int64_t at = job.unit * grid_thread(); at < size; at += job.unit * grid_threads()) {
    const int64_t row = at / row_bytes, byte = at - row * row_bytes;
    const Span span = job.offsets.span(row);
    const uint8_t* source = nullptr;
    if (byte < (span.end - span.begin) * job.item_bytes) {
      source = job.source + span.begin * job.item_bytes + byte;
    } else if (is_given(job.padding)) {
      source = job.padding.data + byte % job.padding.size;
    }
    move_unit(job.out + at, source, job.unit);
  }
}

DISPATCH_KERNEL(kBlock) unpad(const __grid_constant__ JaggedJob job) {
  const int64_t size = job.offsets.total * job.item_bytes;
  for (int64_t at = job.unit * grid_thread(); at < size; at += job.unit * grid_threads()) {
    const int64_t item = at / job.item_bytes, byte = at - item * job.item_bytes;
    const int64_t row = job.offsets.holding(item);
    const int64_t slot = item - integer_at(job.offsets.starts, row);
    const uint8_t* source = is_within(slot, job.width)
                                ? job.source + (row * job.width + slot) * job.item_bytes + byte
                                : nullptr;
    move_unit(job.out + at, source, job.unit);
  }
}

struct PermuteJob {
  const uint8_t* source;
  Array segments;
  int64_t rows, row_bytes, itemsize;
  int unit;
  uint8_t* out;
};

// In bytes: a segment ends at `end` in the result, and lies `shift` further on in the source.
struct Segment {
  int64_t end, shift;
};

DISPATCH_DEVICE Segment segment_holding(const PermuteJob& job, int64_t byte) {
  const auto field = [&](int64_t segment, int index) {
    return load<int64_t>(job.segments.data, 3 * segment + index) * job.itemsize;
  };
  const int64_t found =
      last_where(job.segments.size / 3, [&](int64_t segment) { return field(segment, 0) <= byte; });
  return {field(found, 0) + field(found, 2), field(found, 1) - field(found, 0)};
}

DISPATCH_KERNEL(kBlock) permute(const __grid_constant__ PermuteJob job) {
  const int64_t pieces = ceil_div(job.row_bytes, kWidestUnit);
  for (int64_t item = grid_thread(); item < job.rows * pieces; item += grid_threads()) {
    const uint8_t* source = job.source + item / pieces * job.row_bytes;
    uint8_t* target = job.out + item / pieces * job.row_bytes;
    const int64_t first = item % pieces * kWidestUnit;
    Segment segment = segment_holding(job, first);
    if (first + kWidestUnit <= segment.end && is_aligned(target + first, kWidestUnit) &&
        is_aligned(source + first + segment.shift, kWidestUnit)) {
      move_as<uint4>(target + first, source + first + segment.shift);
      continue;
    }
    for (int64_t byte = first; byte < lesser(first + kWidestUnit, job.row_bytes);
         byte += job.unit) {
      if (byte >= segment.end) segment = segment_holding(job, byte);
      move_unit(target + byte, source + byte + segment.shift, job.unit);
    }
  }
}

struct PutJob {
  Array matrix, rows, values;
  int64_t stride, width;
  int unit;
};

DISPATCH_KERNEL(kBlock) put(const __grid_constant__ PutJob job) {
  const int64_t size = job.rows.size * job.width;
  for (int64_t at = job.unit * grid_thread(); at < size; at += job.unit * grid_threads()) {
    const int64_t row = load<int64_t>(job.rows.data, at / job.width);
    if (row < 0) continue;
    move_unit(job.matrix.data + row * job.stride + at % job.width, job.values.data + at, job.unit);
  }
}

struct CopyJob {
  Array target, source;
  int64_t target_stride, source_stride, rows, width;
  int unit;
};

DISPATCH_KERNEL(kBlock) copy_units(const __grid_constant__ CopyJob job) {
  const int64_t size = job.rows * job.width;
  for (int64_t at = job.unit * grid_thread(); at < size; at += job.unit * grid_threads()) {
    const int64_t row = at / job.width, byte = at % job.width;
    move_unit(job.target.data + row * job.target_stride + byte,
              job.source.data + row * job.source_stride + byte, job.unit);
  }
}

}  // namespace

void copy_rows(uintptr_t target, int64_t target_stride, uintptr_t source, int64_t source_stride,
               int64_t rows, int64_t width) {
  const Array to{reinterpret_cast<uint8_t*>(target)}, from{reinterpret_cast<uint8_t*>(source)};
  const int unit = widest_unit(width | target_stride | source_stride, from, to);
  launch(copy_units, grid_for(rows * width / unit),
         {to, from, target_stride, source_stride, rows, width, unit});
}

void put_rows(uintptr_t address, int64_t stride, Array rows, Array values, int64_t width) {
  const Array matrix{reinterpret_cast<uint8_t*>(address)};
  const int unit = widest_unit(width | stride, values, matrix);
  launch(put, grid_for(rows.size * width / unit),
         PutJob{matrix, rows, values, stride, width, unit});
}

void jagged_to_padded_dense(Array values, int64_t total, Array offsets, int64_t width,
                            int64_t item_bytes, Array padding, Array out) {
  FaultCheck checks;
  const Offsets spans{offsets, offsets.size - 1, total, checks.faults()};
  const int unit = widest_unit(item_bytes, values, out);
  const int64_t units = spans.count * width * item_bytes / unit;
  if (!units) check_offsets(spans);
  launch(pad, grid_for(units), {values.data, spans, width, item_bytes, padding, unit, out.data});
  checks.finish();
}

void dense_to_jagged(Array dense, Array offsets, int64_t width, int64_t item_bytes, int64_t total,
                     Array out) {
  const Offsets spans{offsets, offsets.size - 1, total, {}};
  const int unit = widest_unit(item_bytes, dense, out);
  launch(unpad, grid_for(total * item_bytes / unit),
         {dense.data, spans, width, item_bytes, {}, unit, out.data});
}

void permute_pooled_embeddings(Array pooled, Array segments, int64_t rows, int64_t columns,
                               int64_t itemsize, Array out) {
  const int64_t row_bytes = columns * itemsize;
  launch(permute, grid_for(rows * ceil_div(row_bytes, kWidestUnit)),
         {pooled.data, segments, rows, row_bytes, itemsize, widest_unit(itemsize, pooled, out),
          out.data});
}

}  // namespace dispatch
