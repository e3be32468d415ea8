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
    const Rows rows = format_.rows_of_table(call[0]);
    const int64_t count = call[3].integer();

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

 private:
  TableFormat format_;
  int threads_;
  Pooling pooling_;
};

[[maybe_unused]] const bool registered = register_runner<EmbeddingBag>("embedding_bag");

}  // namespace
}  // namespace dispatch
