// The bags of many tables in one launch. STORAGE is their type, if they all have the same.

#include "pooling.cl"

// OpenCL 1.2 cannot keep a pointer in a buffer, so each buffer is a parameter: TABLE_BUFFERS of
// them.
// clang-format off
#define EACH_BUFFER(X)                                                                        \
  X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) X(16) \
  X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
// clang-format on
#define AS_PARAMETER(number) , global const uchar* buffer##number
#define AS_ARGUMENT(number) , buffer##number
#define AS_CASE(number) \
  case number:          \
    return buffer##number + place.offset;

// Any other `buffer` than the kernel's stands for no array.
typedef struct {
  long buffer, offset;
} Place;

// As `_described` in kernels/table_batched.py. Its `1 << lane_bits` lanes follow `first_lane`
// others.
typedef struct {
  long first_lane, lane_bits, column, storage, wide_remapping, ids;
  Place data, params, remapping;
  Layout layout;
} Feature;

INLINE global const uchar* address(Place place EACH_BUFFER(AS_PARAMETER)) {
  switch (place.buffer) { EACH_BUFFER(AS_CASE) }
  return 0;
}

// `features` are `count` of the `all_features`, from number `first`.
kernel void table_batched(global float* restrict out, long width, global const Feature* features,
                          long first, long count, long all_features, global const void* indices,
                          long wide_indices, OFFSETS, long batch, long mode,
                          global const float* weights, long skip,
                          long items EACH_BUFFER(AS_PARAMETER), FAULT) {
  const Lookups lookups = {indices, wide_indices, mode, skip, NO_PADDING, weights, 0};
  const Offsets spans = OFFSETS_GIVEN;
  if (!is_share_sound(&spans, all_features * batch)) REPORT_FAULT;
  FOR_EACH_ITEM(item, items) {
    global const Feature* feature;
    long own = item, begin, end, out_start;
    if (mode == NONE) {
      // Each index is a bag of its own, and all features have one width.
      begin = item >> features->lane_bits;
      end = begin + 1;
      FIND_LAST(number, all_features, offset_at(&spans, place * batch) <= begin);
      if (number < first || number >= first + count) continue;
      feature = features + (number - first);
      out_start = begin * width;
    } else {
      FIND_LAST(number, count, features[place].first_lane * batch <= item);
      feature = features + number;
      own -= feature->first_lane * batch;
      const long sample = own >> feature->lane_bits;
      if (!find_span(&spans, (first + number) * batch + sample, &begin, &end)) continue;
      out_start = sample * width + feature->column;
    }
    const Table table = {
#ifdef STORAGE
        STORAGE,
#else
        feature->storage,
#endif
        address(feature->data EACH_BUFFER(AS_ARGUMENT)),
        address(feature->params EACH_BUFFER(AS_ARGUMENT)),
        feature->layout,
        address(feature->remapping EACH_BUFFER(AS_ARGUMENT)),
        feature->wide_remapping,
        feature->ids};
    if (!pool_bag(&table, &lookups, begin, end, own, feature->lane_bits, out + out_start)) {
      REPORT_FAULT;
    }
  }
}
