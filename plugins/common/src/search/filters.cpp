#include "search/filters.h"

namespace dispatch::search {

Allowed::Allowed(Value given, int64_t rows) {
  if (given.is_none()) return;
  const Array array = given.array();
  require(array.ndim == 1 && array.shape[0] == rows && array.itemsize == 1, "a flag for each row");
  flags = array.data;
  stride = array.strides[0];
}

RowBags::RowBags(Value jagged, int64_t queries, int64_t table_rows)
    : rows_(jagged[0].integers()), offsets_(jagged[1].integers()) {
  require(offsets_.count == queries + 1, "a bag for each query");
  if (offsets_[0] != 0 || offsets_[queries] != rows_.count) throw InvalidInput{};
  for (int64_t query = 0; query < queries; ++query) {
    const Integers bag = (*this)[query];
    for (int64_t at = 0; at < bag.count; ++at) checked_row(bag[at], table_rows);
  }
}

Integers RowBags::operator[](int64_t query) const {
  if (!*this) return {};
  const int64_t first = offsets_[query], end = offsets_[query + 1];
  if (first < 0 || end < first || end > rows_.count) throw InvalidInput{};
  return rows_.slice(first, end - first);
}

// A power of two of slots, of which at most half are used.
RowSet::RowSet(int64_t capacity)
    : shift_(capacity ? __builtin_clzll(2 * capacity - 1) : 0),
      slots_(capacity ? size_t{1} << (64 - shift_) : 0, kFree) {}

}  // namespace dispatch::search
