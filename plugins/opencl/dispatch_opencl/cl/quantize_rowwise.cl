// Rows of INPUT to packed rows: one pass for a row's range, and one for its codes.

#include "basics.cl"
#include "division.cl"
#include "faults.cl"
#include "reductions.cl"
#include "values.cl"

#include "input.cl"

DEFINE_ROW_REDUCTION(row_largest, float2, LARGER)

// Ties go to even. NaN becomes infinity, which is refused all the same.
INLINE ushort half_bits(float value) {
  const uint size = as_uint(fabs(value)), sign = as_uint(value) >> 16 & 0x8000;
  if (size < as_uint(0x1p-14f)) return sign | (uint)rint(fabs(value) * 0x1p24f);
  return sign | min(((size + 0xfff + (size >> 13 & 1)) >> 13) - (112u << 10), 0x7c00u);
}

INLINE float nearest_half(float value) { return half_value(half_bits(value)); }

// The nearest float16 that is not larger. Half a unit of its last place tips the rounding.
INLINE float half_below(float value) {
  const float nearest = nearest_half(value);
  return nearest <= value ? nearest : nearest_half(value - fmax(fabs(value) * 0x1p-11f, 0x1p-25f));
}

// Of values whose bias is already subtracted.
INLINE float8 codes_of(float8 above, float inverse, float top) {
  return fmin(fmax(rint(above * inverse), 0.0f), top);
}

INLINE float largest_miss(float8 above, float scale, float inverse, float top) {
  return largest_of(fabs(above - codes_of(above, inverse, top) * scale));
}

// The first code goes in the low bits, and the spare bits of the last byte are zero.
INLINE void store_codes(uint8 codes, int bits, int count, global uchar* to) {
  const uint8 lanes = (uint8)(0, 1, 2, 3, 4, 5, 6, 7);
  const uint8 placed = (codes & as_uint8(lanes < (uint)count)) << (lanes * (uint)bits & 31u);
  const uint low = placed.s0 | placed.s1 | placed.s2 | placed.s3;
  const uint high = placed.s4 | placed.s5 | placed.s6 | placed.s7;
  const ulong word = bits == 8 ? upsample(high, low) : low | high;
  if (count == CHUNK && bits == 8 && IS_ALIGNED(to, 8)) {
    *(global ulong*)to = word;
  } else if (count == CHUNK && bits == 4 && IS_ALIGNED(to, 4)) {
    *(global uint*)to = word;
  } else {
    for (int byte = 0; 8 * byte < count * bits; ++byte) to[byte] = word >> (8 * byte);
  }
}

kernel void quantize_rowwise(global uchar* restrict out, global const INPUT* x, long rows, long dim,
                             long bits, long stride, long codes_start, long params_start,
                             long half_params, long lane_bits, FAULT) {
  local float2 shared[LARGEST_GROUP];
  const float top = (1 << bits) - 1;
  FOR_EACH_ITEM_IN_STEP(item, rows << lane_bits) {
    const long row = item >> lane_bits, length = row < rows ? dim : 0;
    float8 highest = dim ? -INFINITY : 0.0f, negated_lowest = highest;
    FOR_EACH_PIECE(column, CHUNK, item, lane_bits, length) {
      const float8 values = load_input(x + row * dim + column, chunk_length(column, dim));
      highest = LARGER(highest, values);
      negated_lowest = LARGER(negated_lowest, -values);
    }
    const float2 ends =
        row_largest(shared, (float2)(largest_of(negated_lowest), largest_of(highest)), lane_bits);
    // Adding 0 turns -0 into +0.
    const float low = -ends.x + 0.0f, high = ends.y + 0.0f;
    const float smallest = half_params ? 0x1p-24f : 0x1p-126f;
    float bias = half_params ? nearest_half(low) : low;
    float scale = divide(high - bias, top), inverse, miss = 0.0f;
    const float one_step = fmax(fabs(scale), smallest);
    if (half_params) {
      scale = nearest_half(scale);
      if (scale == 0.0f) scale = 1.0f;
      inverse = divide(1.0f, scale);
      miss = largest_miss((float8)((float4)low, (float4)high) - bias, scale, inverse, top);
    } else {
      inverse = divide(top, high - low + 1e-8f);
      // Only in so narrow a row does the 1e-8 move a code by half a step. That is too rare to be
      // worth a barrier, so each item reads the row for itself.
      const long tried = high > low && high - low < 0x1p-17f ? length : 0;
      for (long column = 0; column < tried && miss <= one_step; column += CHUNK) {
        const float8 values = load_input(x + row * dim + column, chunk_length(column, dim));
        miss = largest_miss(values - bias, scale, inverse, top);
      }
    }
    // PyTorch's scale and bias give way to a pair that covers the whole row.
    if (miss > one_step) {
      const float lower = half_params ? half_below(low) : low, wider = divide(high - lower, top);
      const float covering = fmax(half_params ? -half_below(-wider) : wider, smallest);
      if (isfinite(covering) && isfinite(lower)) {
        scale = covering;
        bias = lower;
        inverse = divide(1.0f, scale);
      }
    }
    FOR_EACH_PIECE(column, CHUNK, item, lane_bits, length) {
      const int count = chunk_length(column, dim);
      const float8 above = load_input(x + row * dim + column, count) - bias;
      const uint8 codes = as_uint8(convert_int8(codes_of(above, inverse, top)));
      store_codes(codes, bits, count, out + row * stride + codes_start + (column >> 3) * bits);
    }
    if (row < rows && item == row << lane_bits) {
      global uchar* params = out + row * stride + params_start;
      if (!isfinite(scale) || !isfinite(bias)) report(BAD_ROW, row, 0, 0, FAULT_GIVEN);
      if (!half_params) {
        vstore8(as_uchar8((float2)(scale, bias)), 0, params);
      } else {
        vstore4(as_uchar4((ushort2)(half_bits(scale), half_bits(bias))), 0, params);
      }
    }
  }
}
