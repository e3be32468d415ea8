#include "bags/group.h"

namespace dispatch {
namespace {

_object* const kArrays = Value::intern("held_arrays");
_object* const kRemapping = Value::intern("index_remapping");

}  // namespace

int64_t unpooled_width(const GroupCall& group) {
  const Bags& bags = group.bags;
  for (int64_t bag = 1; bag < bags.offsets.count; ++bag) {
    if (bags.offsets[bag] < bags.offsets[bag - 1]) throw InvalidInput{};
  }
  const int64_t dim = group.features.at(0).rows.dim;
  for (const Feature& feature : group.features) require(feature.rows.dim == dim, "equal widths");
  return dim;
}

GroupFormat::GroupFormat(Value settings)
    : id_reader_(settings), is_remapped_(settings.at("remapped").integer()) {
  const Value tables = settings.at("tables"), features = settings.at("features");
  for (int64_t table = 0, position = 0; table < tables.length(); ++table) {
    tables_.emplace_back(tables[table][0].text(), tables[table][1].text(),
                         tables[table][2].integer(), configured_cache(settings));
    first_arrays_.push_back(position);
    position += tables_.back().array_count();
  }
  for (int64_t feature = 0; feature < features.length(); ++feature) {
    features_.push_back(features[feature].integer());
    modes_.push_back(mode_named(settings.at("modes")[feature].text()));
    width_ += tables_.at(features_.back()).dim();
  }
}

GroupCall GroupFormat::unpack(const Call& call) const {
  const Value arrays = call["group"].member(kArrays), remappings = call["group"].member(kRemapping);
  const Integers indices = id_reader_.given(call["indices"]), offsets = call["offsets"].integers();
  const int64_t batch = call["batch"].integer(), count = static_cast<int64_t>(features_.size());
  require(batch >= 0 && offsets.count == count * batch + 1, "features * batch + 1 offsets");

  GroupCall group{{}, {indices, offsets, call["weights"].floats(indices.count)}, batch, 0, {}};
  check_ends(group.bags, count * batch);
  group.features.reserve(count);
  int64_t begin = 0, column = 0, earlier_bytes = 0;
  for (int64_t number = 0; number < count; ++number) {
    const int64_t table = features_[number], end = offsets[(number + 1) * batch];
    if (!group.bags.holds(begin, end)) throw InvalidInput{};
    const Rows rows = tables_[table].rows_at(arrays, first_arrays_[table]);
    const Integers remapping =
        !is_remapped_ || remappings[table].is_none() ? Integers{} : remappings[table].integers();
    const Bags own{{indices.data, end, indices.wide},
                   offsets.slice(number * batch, batch + 1),
                   group.bags.weights};
    group.features.push_back({table, column, modes_[number], rows, remapping, own, begin});
    group.nanoseconds += pooling_nanoseconds(rows, end - begin, batch, earlier_bytes);
    earlier_bytes += rows.count * value_bytes(rows.storage, rows.dim);
    begin = end;
    column += rows.dim;
  }
  if (begin != indices.count) throw InvalidInput{};
  if (id_reader_.wraps()) wrap_ids(group);
  return group;
}

Rows GroupFormat::rows_of(const Call& call, int64_t table) const {
  return tables_[table].rows_at(call["group"].member(kArrays), first_arrays_[table]);
}

void GroupFormat::wrap_ids(GroupCall& group) const {
  std::vector<IdPart> parts;
  parts.reserve(group.features.size());
  for (const Feature& feature : group.features)
    parts.push_back({feature.bags.indices.count, feature.id_limit()});
  group.ids = id_reader_.wrapped(group.bags.indices, parts);
  group.bags.indices = group.ids;
  for (Feature& feature : group.features)
    feature.bags.indices = group.ids.slice(0, feature.bags.indices.count);
}

}  // namespace dispatch
