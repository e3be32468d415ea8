#include "bags/pooling.h"
#include "bags/prefetch.h"
#include "rows/table_format.h"
#include "runtime/parallel.h"

namespace dispatch {
namespace {

class EmbeddingBag : public Runner {
 public:
  explicit EmbeddingBag(Value settings)
      : format_(settings),
        threads_(settings.at("threads").integer()),
        pooling_(configured_pooling(settings)) {
    pooling_.l2_normalize = settings.at("l2_normalize").integer();
  }

  void run(Call& call) const override {
    const Integers indices = call[1].integers();
    const Bags bags{indices, call[2].integers(), call[4].floats(indices.count)};
    Pooling pooling = pooling_;
    pooling.positional = call[5].floats(0);
    if (pooling.positional) pooling.positional_count = call[5].array().size();
    pooling.padding = call[6].integer();
    pooling.skip = call[7].integer();
    pool(call, format_.rows_of_table(call[0]), bags, call[3].integer(), pooling);
  }

 protected:
  void pool(Call& call, const Rows& rows, const Bags& bags, int64_t count,
            const Pooling& pooling) const {
    check_ends(bags, count);
    const auto out = call.matrix_result<float>(Dtype::kFloat32, count, rows.dim);
    const Schedule schedule(threads_, pooling_nanoseconds(rows, bags.indices.count, count));
    const auto pool_range = [&](int64_t first, int64_t last) {
      if (!is_cached(rows))
        prefetch_rows(rows, bags.indices, {}, bags.edge(first), pooling.prefetch);
      pool_bags(rows, bags, pooling, first, last, out.from(first));
    };
    if (schedule.tasks() == 1) return schedule.run_alone([&] { pool_range(0, count); });
    const std::vector<int64_t> cuts = split_by_lookups(bags, count, schedule.tasks());
    schedule.run(schedule.tasks(), [&](int64_t task) { pool_range(cuts[task], cuts[task + 1]); });
  }

  TableFormat format_;
  int threads_;
  Pooling pooling_;
};

// The shortcut. It takes (table, indices, offsets) as the user gave them, and returns None
// unless they are valid and like those of the call that it was made from.
class EmbeddingBagShortcut : public EmbeddingBag {
 public:
  explicit EmbeddingBagShortcut(Value settings)
      : EmbeddingBag(settings),
        table_format_(settings.at("table_format")),
        rows_(settings.at("rows").integer()),
        lookups_(settings.at("lookups").integer()),
        bags_(settings.at("bags").integer()),
        wide_indices_(settings.at("index").text() == "int64"),
        extra_offsets_(settings.at("extra_offsets").integer()) {
    pooling_.padding = settings.at("padding").integer();
    pooling_.skip = settings.at("skip").integer();
  }

  void run(Call& call) const override {
    static _object* const kFormat = Value::intern("format");
    if (call.size() != 3 || !call[1].is_integer_vector() || !call[2].is_integer_vector()) return;
    if (!call[0].has_member(kFormat, table_format_.value())) return;
    const Rows rows = format_.rows_of_table(call[0]);
    const Bags bags{call[1].integers(), call[2].integers(), nullptr};
    const int64_t count = bags.offsets.count - extra_offsets_;
    if (rows.count != rows_ || bags.indices.wide != wide_indices_) return;
    if (!in_size_class(bags.indices.count, lookups_) || !in_size_class(count, bags_)) return;
    try {
      pool(call, rows, bags, count, pooling_);
    } catch (const InvalidInput&) {
      call.drop_results();
    }
  }

 private:
  static bool in_size_class(int64_t count, int64_t size) {
    return count == size || (count > size && count < 2 * size);
  }

  Kept table_format_;
  int64_t rows_;
  int64_t lookups_;
  int64_t bags_;
  bool wide_indices_;
  int64_t extra_offsets_;
};

[[maybe_unused]] const bool registered =
    register_runner<EmbeddingBag>("embedding_bag") &&
    register_runner<EmbeddingBagShortcut>("embedding_bag_shortcut");

}  // namespace
}  // namespace dispatch
