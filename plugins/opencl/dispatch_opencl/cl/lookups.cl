// What the lean and the general look-up kernels share.

#include "basics.cl"

#include "division.cl"
#include "faults.cl"
#include "offsets.cl"
#include "values.cl"

#include "rows.cl"

#include "results.cl"

// As in kernels/pooling.py.
enum { SUM, MEAN, MAX, NONE };
enum { RAISE, SKIP, WRAP, WRAP_UNSIGNED };
#define NO_PADDING -1

// A launch's numbers come as one parameter, since the driver takes a call for each.
// `bags` counts those of all features, and `width` is the result's.
typedef struct {
  long wide_indices, wide_offsets, offset_count, total, bags, bounds, out_type, width;
} Call;

#define LOOKUPS                                                                      \
  global void *restrict out, global const void *indices, global const void *offsets, \
      global const float *weights
#define OFFSETS_OF(call) {offsets, (call).wide_offsets, (call).offset_count, (call).total}

// Ids lie in [0, ids). They are rows, unless there is a remapping.
typedef struct {
  int storage;
  global const uchar *data, *params;
  RowPlaces places;
  global const void* remapping;
  long wide_remapping, ids;
} Table;

// Entries `begin` to `end`, which go to the result from its element `start`.
typedef struct {
  global const void* indices;
  global const float *weights, *positional;
  long mode, padding, begin, end, start;
} Bag;

// The id at a position, wrapped if the call says so. It is still to be checked.
INLINE long id_at(const Call* call, global const void* indices, long position, long ids) {
  const long id = load_index(indices, call->wide_indices, position);
  if ((ulong)id < (ulong)ids || call->bounds < WRAP || !ids) return id;
  const bool is_negative = call->bounds == WRAP && id < 0;
  const long rest = (ulong)(is_negative ? ~id : id) % (ulong)ids;
  return is_negative ? ids - 1 - rest : rest;
}

INLINE float8 finished(float8 pooled, long mode, long used) {
  if (!used) return 0.0f;
  return mode == MEAN ? divide8(pooled, (float8)(float)used) : pooled;
}
