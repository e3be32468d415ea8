// Pooling one bag, with every option. A work item owns eight columns, so the items of a bag read a
// row side by side.

#define PRUNED -1

INLINE void pool_stored(int storage, const Call* call, const Table* table, const Bag* bag,
                        long item, long lane_bits, global void* out, FAULT) {
  const long dim = table->places.dim, rows = table->places.rows;
  // A table with no columns still has its indices checked.
  FOR_EACH_PIECE(column, CHUNK, item, lane_bits, max(dim, 1L)) {
    const int count = chunk_length(column, dim);
    float8 pooled = bag->mode == MAX ? -INFINITY : 0.0f;
    long used = 0;
    for (long position = bag->begin; position < bag->end; ++position) {
      long row = id_at(call, bag->indices, position, table->ids);
      if ((ulong)row >= (ulong)table->ids) {
        if (call->bounds != SKIP) report(BAD_INDEX, position, row, table->ids, FAULT_GIVEN);
        continue;
      }
      if (row == bag->padding) continue;
      if (table->remapping) row = load_index(table->remapping, table->wide_remapping, row);
      float8 values = 0.0f;
      if (table->remapping && (ulong)row >= (ulong)rows) {
        if (row != PRUNED) report(BAD_REMAPPING, position, row, rows, FAULT_GIVEN);
      } else if (count) {
        values =
            load_chunk(storage, table->data, table->params, &table->places, row, column, count);
        if (bag->weights) values *= bag->weights[position];
        if (bag->positional) values *= bag->positional[position - bag->begin];
      }
      pooled = bag->mode == MAX ? LARGER(pooled, values) : pooled + values;
      ++used;
    }
    store_chunk(finished(pooled, bag->mode, used), out, call->out_type, bag->start + column, count);
  }
}

// Writes this work item's columns of `out`. Each storage has a loop of its own, since choosing for
// each row is slow, and so is building a program for each storage.
INLINE void pool_bag(const Call* call, const Table* table, const Bag* bag, long item,
                     long lane_bits, global void* out, FAULT) {
#define POOL(storage)                                                          \
  case storage:                                                                \
    pool_stored(storage, call, table, bag, item, lane_bits, out, FAULT_GIVEN); \
    break;
  switch (table->storage) { EACH_ELEMENT(POOL) }
#undef POOL
}
