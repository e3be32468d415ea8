// The bags of one table, whose type is STORAGE.

#include "pooling.cl"

kernel void embedding_bag(global float* restrict out, global const uchar* data,
                          global const uchar* params, LAYOUT, global const void* indices,
                          long wide_indices, OFFSETS, long bags, long mode,
                          global const float* weights, global const float* positional, long longest,
                          long padding, long skip, long lane_bits, FAULT) {
  const Table table = {STORAGE, data, params, LAYOUT_GIVEN, 0, false, rows};
  const Lookups lookups = {indices, wide_indices, mode, skip, padding, weights, positional};
  const Offsets spans = OFFSETS_GIVEN;
  if (get_global_id(0) == 0 && !has_sound_ends(&spans, bags)) REPORT_FAULT;
  FOR_EACH_ITEM(item, bags << lane_bits) {
    const long bag = item >> lane_bits;
    long begin, end;
    if (!find_span(&spans, bag, &begin, &end) || end - begin > longest ||
        !pool_bag(&table, &lookups, begin, end, item, lane_bits, out + bag * dim)) {
      REPORT_FAULT;
    }
  }
}
