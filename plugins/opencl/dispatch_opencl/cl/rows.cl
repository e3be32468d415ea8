// Reading a table's rows as floats.

// FLOAT32, UINT4 and so on, and EACH_ELEMENT, which programs.py writes.
#include "elements"

// Where a row's parts are, in bytes from `data` and from `params`: `RowPlaces` on the host.
typedef struct {
  long rows, dim, stride, codes_start, params_stride, params_start, half_params;
} RowPlaces;

#define PLACES                                                                               \
  long rows, long dim, long stride, long codes_start, long params_stride, long params_start, \
      long half_params
#define PLACES_GIVEN {rows, dim, stride, codes_start, params_stride, params_start, half_params}

// Scale and bias. A row of any width can put them at any address.
INLINE float2 load_params(global const uchar* from, long are_halves) {
  if (!are_halves)
    return IS_ALIGNED(from, 8) ? *(global const float2*)from : as_float2(vload8(0, from));
  if (IS_ALIGNED(from, 2)) return vload_half2(0, (global const half*)from);
  const ushort2 bits = as_ushort2(vload4(0, from));
  return (float2)(half_value(bits.x), half_value(bits.y));
}

INLINE uint8 narrow_codes(uint word, uint bits) {
  return ((uint8)word >> (uint8)(0, 1, 2, 3, 4, 5, 6, 7) * bits) & ((1u << bits) - 1);
}

// Up to eight codes of 4 or 2 bits.
INLINE float8 load_narrow_codes(global const uchar* from, int bits, int count) {
  uint word = 0;
  if (count == CHUNK && IS_ALIGNED(from, bits)) {
    word = bits == 4 ? *(global const uint*)from : *(global const ushort*)from;
  } else {
    for (int byte = 0; 8 * byte < count * bits; ++byte) word |= (uint)from[byte] << (8 * byte);
  }
  return convert_float8(as_int8(narrow_codes(word, bits)));
}

// Up to eight values from `column`, a multiple of eight.
INLINE float8 load_chunk(int storage, global const uchar* data, global const uchar* params,
                         const RowPlaces* places, long row, long column, int count) {
  global const uchar* from = data + row * places->stride + places->codes_start;
  if (storage == FLOAT32) return load_floats((global const float*)from + column, count);
  if (storage == FLOAT16) return load_halves((global const ushort*)from + column, count);
  if (storage == BFLOAT16) return load_bfloats((global const ushort*)from + column, count);
  if (storage == INT8) return convert_float8(as_char8(load_uchars(from + column, count)));
  const float8 codes = storage == UINT8   ? convert_float8(load_uchars(from + column, count))
                       : storage == UINT4 ? load_narrow_codes(from + (column >> 1), 4, count)
                                          : load_narrow_codes(from + (column >> 2), 2, count);
  const float2 scale_bias =
      load_params(params + row * places->params_stride + places->params_start, places->half_params);
  return multiply_add(codes, (float8)scale_bias.x, (float8)scale_bias.y);
}
