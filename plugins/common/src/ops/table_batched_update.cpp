// First every table's uses are checked and grouped by row. Only then is anything written.
#include <algorithm>
#include <memory>

#include "bags/group.h"
#include "runtime/parallel.h"
#include "training/step.h"

namespace dispatch {
namespace {

struct TableWork {
  std::vector<const Feature*> features;
  int64_t lookups;
  Uses uses;
  TableStep step;
};

int64_t count_values(const std::vector<TableWork>& tables) {
  int64_t count = 0;
  for (const TableWork& table : tables) count += table.step.rows().count * table.step.rows().dim;
  return count;
}

// Calls body(first, last, scratch) on equal shares of [0, total). `size_for` says how many floats
// of scratch a width needs.
template <class Body>
void run_shares(const std::vector<TableWork>& tables, const Schedule& schedule, int64_t total,
                int64_t size_for(int64_t), Body body) {
  int64_t widest = 0;
  for (const TableWork& table : tables) widest = std::max(widest, table.step.rows().dim);
  // Allocated now, so that running out of memory cannot leave a step half done. A spare cache
  // line keeps the tasks' sums apart.
  const int64_t tasks = schedule.tasks(), size = size_for(widest) + kCacheLine / 4;
  const std::unique_ptr<float[]> scratch(new float[tasks * size]);
  const int64_t share = ceil_div(total, tasks);
  schedule.run(
      tasks, [&](int64_t task) { body(task * share, (task + 1) * share, &scratch[task * size]); });
}

// The last table goes first, since the look-up has left its rows in cache, if any.
void step_used_rows(const std::vector<TableWork>& tables, const Schedule& schedule) {
  int64_t total = 0;
  for (const TableWork& table : tables) total += table.uses.size();
  const auto step = [&](int64_t first, int64_t last, float* sums) {
    for (auto table = tables.rbegin(); table != tables.rend(); ++table) {
      const Uses& uses = table->uses;
      table->step.apply(uses, uses.row_start(first), uses.row_start(last), sums);
      first -= uses.size();
      last -= uses.size();
    }
  };
  run_shares(tables, schedule, total, TableStep::scratch_size, step);
}

// A row belongs to the share that has its first value.
void step_every_row(const std::vector<TableWork>& tables, const Schedule& schedule) {
  const auto step = [&](int64_t first, int64_t last, float* tile) {
    for (const TableWork& table : tables) {
      const int64_t dim = table.step.rows().dim, size = table.step.rows().count * dim;
      if (size == 0) continue;
      const auto row_at = [&](int64_t value) {
        return ceil_div(std::clamp<int64_t>(value, 0, size), dim);
      };
      table.step.sweep(table.uses, row_at(first), row_at(last), tile);
      first -= size;
      last -= size;
    }
  };
  run_shares(tables, schedule, count_values(tables), TableStep::tile_size, step);
}

class TableBatchedUpdate : public Runner {
 public:
  explicit TableBatchedUpdate(Value settings)
      : format_(settings),
        rule_(rule_named(settings.at("optimizer").text())),
        is_lazy_(settings.at("lazy").integer()),
        is_coupled_(settings.at("coupled_decay").integer()),
        pools_(settings.at("mode").text() != "none"),
        threads_(settings.at("threads").integer()) {
    require(is_lazy_ || rule_ == Rule::kAdam, "Adam, to step every row");
  }

  void run(Call& call) const override {
    const GroupCall group = format_.unpack(call);
    const Gradient gradient = gradient_of(call["grad"], group);
    const bool skip = call["skip"].integer();
    std::vector<TableWork> tables = work_by_table(group, call);
    const double sweeping = is_lazy_ ? 0 : kNanosecondsPerValue * count_values(tables);
    const Schedule schedule(threads_, 4 * group.nanoseconds + sweeping);

    schedule.run(static_cast<int64_t>(tables.size()), [&](int64_t task) {
      TableWork& table = tables[task];
      Pooling pooling;
      pooling.skip = skip;
      table.uses.reserve(table.lookups);
      for (const Feature* feature : table.features) {
        pooling.mode = feature->mode;
        pooling.remapping = feature->remapping;
        if (pools_) {
          table.uses.add(feature->bags, group.batch, pooling, gradient, feature->column);
        } else {
          table.uses.add_unpooled(feature->bags.indices, feature->begin, pooling, gradient);
        }
      }
      is_lazy_ ? table.uses.group() : table.uses.sort();
    });
    is_lazy_ ? step_used_rows(tables, schedule) : step_every_row(tables, schedule);
  }

 private:
  static constexpr double kNanosecondsPerValue = 0.5;

  Gradient gradient_of(Value grad, const GroupCall& group) const {
    if (pools_) return {grad, group.batch, format_.width()};
    return {grad, group.bags.indices.count, unpooled_width(group)};
  }

  // The busiest table comes first, so that grouping it overlaps the others.
  std::vector<TableWork> work_by_table(const GroupCall& group, const Call& call) const {
    const RuleSettings settings(rule_, is_coupled_, call["step"]);
    std::vector<TableWork> tables;
    tables.reserve(format_.table_count());
    std::vector<int64_t> places(format_.table_count(), -1);
    const auto add = [&](int64_t table, const Rows& rows) {
      places[table] = static_cast<int64_t>(tables.size());
      tables.push_back(
          {{}, 0, Uses(rows.count, rows.dim), TableStep(settings, call["step"], table, rows)});
    };
    for (const Feature& feature : group.features) {
      if (places[feature.table] < 0) add(feature.table, feature.rows);
      TableWork& table = tables[places[feature.table]];
      table.features.push_back(&feature);
      table.lookups += feature.lookups();
    }
    for (int64_t table = 0; !is_lazy_ && table < format_.table_count(); ++table) {
      if (places[table] < 0) add(table, format_.rows_of(call, table));
    }
    const auto by_lookups = [](const TableWork& a, const TableWork& b) {
      return a.lookups < b.lookups;
    };
    std::iter_swap(tables.begin(), std::max_element(tables.begin(), tables.end(), by_lookups));
    return tables;
  }

  GroupFormat format_;
  Rule rule_;
  bool is_lazy_, is_coupled_, pools_;
  int threads_;
};

[[maybe_unused]] const bool registered =
    register_runner<TableBatchedUpdate>("table_batched_update");

}  // namespace
}  // namespace dispatch
