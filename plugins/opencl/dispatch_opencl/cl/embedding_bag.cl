// The bags of one table. A program holds the lean kernel if it has a STORAGE, or else the general.

#include "lookups.cl"

// `count` bags from number `first`, as kernels/bags.py packs them.
typedef struct {
  Call call;
  RowPlaces places;
  long storage, mode, padding, longest, lane_bits, first, count;
} Job;

#define PARAMETERS                                                                               \
  LOOKUPS, global const uchar *data, global const uchar *params, global const float *positional, \
      const Job job, FAULT

#ifdef STORAGE

#include "lean_pooling.cl"

kernel void embedding_bag_lean(PARAMETERS) {
  const Table table = {STORAGE, data, params, job.places};
  const Offsets spans = OFFSETS_OF(job.call);
  const uint item = get_global_id(0), pieces = (uint)job.places.dim / VALUES, own = item / pieces;
  if (item == 0) check_ends(&spans, job.call.bags, FAULT_GIVEN);
  if (own >= job.count) return;
  Bag bag = {indices, weights, 0, job.mode, job.padding, 0, 0, own * job.call.width};
  checked_span(&spans, job.first + own, &bag.begin, &bag.end, FAULT_GIVEN);
  pool_piece(&job.call, &table, &bag, item - own * pieces, out, FAULT_GIVEN);
}

#else

#include "pooling.cl"

kernel void embedding_bag(PARAMETERS) {
  const Table table = {job.storage, data, params, job.places, 0, false, job.places.rows};
  const Offsets spans = OFFSETS_OF(job.call);
  if (get_global_id(0) == 0) check_ends(&spans, job.call.bags, FAULT_GIVEN);
  FOR_EACH_ITEM(item, job.count << job.lane_bits) {
    const long own = item >> job.lane_bits;
    Bag bag = {indices, weights, positional, job.mode, job.padding, 0, 0, own * job.call.width};
    checked_span(&spans, job.first + own, &bag.begin, &bag.end, FAULT_GIVEN);
    if (bag.end - bag.begin > job.longest) {
      report(LONG_BAG, job.first + own, bag.end - bag.begin, job.longest, FAULT_GIVEN);
      bag.end = bag.begin;
    }
    pool_bag(&job.call, &table, &bag, item, job.lane_bits, out, FAULT_GIVEN);
  }
}

#endif
