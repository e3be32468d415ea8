// Pooling one bag. A work item owns eight columns, so the items of a bag read a row side by side.

#include "basics.cl"

#include "division.cl"
#include "offsets.cl"
#include "values.cl"

#include "rows.cl"

// As MODES in kernels/_tables.py.
enum { SUM, MEAN, MAX, NONE };
#define PRUNED -1
#define NO_PADDING -1

// Ids lie in [0, ids). They are rows, unless there is a remapping.
typedef struct {
  int storage;
  global const uchar *data, *params;
  Layout layout;
  global const void* remapping;
  long wide_remapping, ids;
} Table;

typedef struct {
  global const void* indices;
  long wide_indices, mode, skip, padding;
  global const float *weights, *positional;
} Lookups;

// Writes this work item's columns of `out`, and says whether every index was acceptable.
INLINE bool pool_bag(const Table* table, const Lookups* lookups, long begin, long end, long item,
                     long lane_bits, global float* out) {
  const long dim = table->layout.dim, mode = lookups->mode;
  bool is_sound = true;
  // A table with no columns still has its indices checked.
  FOR_EACH_PIECE(column, CHUNK, item, lane_bits, max(dim, 1L)) {
    const int count = chunk_length(column, dim);
    float8 pooled = mode == MAX ? -INFINITY : 0.0f;
    long used = 0;
    for (long position = begin; position < end; ++position) {
      long row = load_index(lookups->indices, lookups->wide_indices, position);
      if ((ulong)row >= (ulong)table->ids) {
        if (!lookups->skip) is_sound = false;
        continue;
      }
      if (row == lookups->padding) continue;
      if (table->remapping) row = load_index(table->remapping, table->wide_remapping, row);
      float8 values = 0.0f;
      if (table->remapping && (ulong)row >= (ulong)table->layout.rows) {
        if (row != PRUNED) is_sound = false;
      } else if (count) {
        values = load_chunk(table->storage, table->data, table->params, &table->layout, row, column,
                            count);
        if (lookups->weights) values *= lookups->weights[position];
        if (lookups->positional) values *= lookups->positional[position - begin];
      }
      pooled = mode == MAX ? LARGER(pooled, values) : pooled + values;
      ++used;
    }
    if (!used) {
      pooled = 0.0f;
    } else if (mode == MEAN) {
      pooled = divide8(pooled, (float8)(float)used);
    }
    store_floats(pooled, out + column, count);
  }
  return is_sound;
}
