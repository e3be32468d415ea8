// The bags of many tables in one launch. A program holds the lean kernel if it has a STORAGE, or
// else the general.

#include "lookups.cl"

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
  long first_lane, lane_bits, column, mode, storage, wide_remapping, ids;
  Place data, params, remapping;
  RowPlaces places;
} Feature;

INLINE global const uchar* address(Place place EACH_BUFFER(AS_PARAMETER)) {
  switch (place.buffer) { EACH_BUFFER(AS_CASE) }
  return 0;
}

INLINE Table table_of(global const Feature* feature EACH_BUFFER(AS_PARAMETER)) {
  const Table table = {feature->storage,
                       address(feature->data EACH_BUFFER(AS_ARGUMENT)),
                       address(feature->params EACH_BUFFER(AS_ARGUMENT)),
                       feature->places,
                       address(feature->remapping EACH_BUFFER(AS_ARGUMENT)),
                       feature->wide_remapping,
                       feature->ids};
  return table;
}

// `features` are `count` of the `all_features`, from number `first`.
typedef struct {
  Call call;
  long first, count, all_features, batch, items;
} Job;

#define PARAMETERS \
  LOOKUPS, global const Feature *features, const Job job EACH_BUFFER(AS_PARAMETER), FAULT

#ifdef STORAGE

#include "lean_pooling.cl"

// The grid's second dimension is the feature, so that nothing is searched for.
kernel void table_batched_lean(PARAMETERS) {
  global const Feature* feature = features + get_global_id(1);
  const Offsets spans = OFFSETS_OF(job.call);
  const uint item = get_global_id(0), pieces = (uint)feature->places.dim / VALUES;
  const uint sample = item / pieces;
  if (item == 0 && get_global_id(1) == 0) check_ends(&spans, job.call.bags, FAULT_GIVEN);
  if (sample >= job.batch) return;
  const Table table = table_of(feature EACH_BUFFER(AS_ARGUMENT));
  Bag bag = {indices, weights, 0, feature->mode, NO_PADDING};
  bag.start = sample * job.call.width + feature->column;
  const long number = (job.first + get_global_id(1)) * job.batch + sample;
  checked_span(&spans, number, &bag.begin, &bag.end, FAULT_GIVEN);
  pool_piece(&job.call, &table, &bag, item - sample * pieces, out, FAULT_GIVEN);
}

#else

#include "pooling.cl"

kernel void table_batched(PARAMETERS) {
  const Offsets spans = OFFSETS_OF(job.call);
  check_share(&spans, job.call.bags, FAULT_GIVEN);
  FOR_EACH_ITEM(item, job.items) {
    global const Feature* feature;
    Bag bag = {indices, weights, 0, NONE, NO_PADDING};
    long own = item;
    if (features->mode == NONE) {
      // Each index is a bag of its own, and all features have one width.
      bag.begin = item >> features->lane_bits;
      bag.end = bag.begin + 1;
      FIND_LAST(number, job.all_features, offset_at(&spans, place * job.batch) <= bag.begin);
      if (number < job.first || number >= job.first + job.count) continue;
      feature = features + (number - job.first);
      bag.start = bag.begin * job.call.width;
    } else {
      FIND_LAST(number, job.count, features[place].first_lane * job.batch <= item);
      feature = features + number;
      own -= feature->first_lane * job.batch;
      const long sample = own >> feature->lane_bits;
      const long span = (job.first + number) * job.batch + sample;
      checked_span(&spans, span, &bag.begin, &bag.end, FAULT_GIVEN);
      bag.mode = feature->mode;
      bag.start = sample * job.call.width + feature->column;
    }
    const Table table = table_of(feature EACH_BUFFER(AS_ARGUMENT));
    pool_bag(&job.call, &table, &bag, own, feature->lane_bits, out, FAULT_GIVEN);
  }
}

#endif
