// A whole table as floats.

#include "basics.cl"
#include "values.cl"

#include "rows.cl"

kernel void dequantize_rowwise(global float* restrict out, long storage, global const uchar* data,
                               global const uchar* params, PLACES, long lane_bits) {
  const RowPlaces places = PLACES_GIVEN;
  FOR_EACH_ITEM(item, rows << lane_bits) {
    const long row = item >> lane_bits;
    FOR_EACH_PIECE(column, CHUNK, item, lane_bits, dim) {
      const int count = chunk_length(column, dim);
      const float8 values = load_chunk(storage, data, params, &places, row, column, count);
      store_floats(values, out + row * dim + column, count);
    }
  }
}
