// From a `dispatch.TableGroup` and its bags to one table's worth at a time.
#pragma once

#include <vector>

#include "bags/ids.h"
#include "bags/pooling.h"
#include "rows/table_format.h"

namespace dispatch {

struct Feature {
  int64_t table;
  int64_t column;  // Its first in the pooled result.
  Mode mode;
  Rows rows;
  Integers remapping;
  // Its own `batch` bags, over all the indices up to its last. `begin` is its first position.
  Bags bags;
  int64_t begin;

  int64_t lookups() const { return bags.indices.count - begin; }
  int64_t id_limit() const { return remapping.data ? remapping.count : rows.count; }
};

// The first five operands of the table-batched ops.
struct GroupCall {
  std::vector<Feature> features;
  Bags bags;
  int64_t batch;
  double nanoseconds;  // Roughly, to pool it all on one thread.
  Ids ids;             // If they wrap, what all the bags point into.
};

// For a call that pools nothing: its features' one width. It also checks the offsets, which
// nothing else then reads. Throws InvalidInput.
int64_t unpooled_width(const GroupCall& group);

class GroupFormat {
 public:
  explicit GroupFormat(Value settings);

  // Throws InvalidInput unless the features' shares of the indices are in order.
  GroupCall unpack(const Call& call) const;
  // Of any table, even one that no feature uses.
  Rows rows_of(const Call& call, int64_t table) const;

  int64_t table_count() const { return static_cast<int64_t>(tables_.size()); }
  int64_t width() const { return width_; }

 private:
  void wrap_ids(GroupCall& group) const;

  IdReader id_reader_;
  bool is_remapped_;
  std::vector<TableFormat> tables_;
  std::vector<int64_t> first_arrays_;
  std::vector<int64_t> features_;
  std::vector<Mode> modes_;
  int64_t width_ = 0;
};

}  // namespace dispatch
