#include "runtime/parallel.h"

namespace dispatch {
namespace {

// One add to an element, which memory bounds before threads or vectors could help.
template <class Length>
void running_sums(const void* lengths, int64_t count, int64_t* offsets) {
  uint64_t total = 0, bits = 0;
  offsets[0] = 0;
#pragma GCC unroll 8
  for (int64_t position = 0; position < count; ++position) {
    const uint64_t length = read_once<Length>(lengths, position);
    bits = opaque(bits | length);
    total += length;
    offsets[position + 1] = static_cast<int64_t>(total);
  }
  // The lengths' bits bound each of them, so only huge ones need a look at every sum.
  if (bits <= INT64_MAX / static_cast<uint64_t>(count + 1)) return;
  for (int64_t position = 0; position <= count; ++position) bits |= offsets[position];
  if (bits >> 63) throw InvalidInput{};
}

class LengthsToOffsets : public Runner {
 public:
  explicit LengthsToOffsets(Value) {}

  void run(Call& call) const override {
    const Integers lengths = call["lengths"].integers();
    auto* offsets =
        reinterpret_cast<int64_t*>(call.result(Dtype::kInt64, {lengths.count + 1}).data);
    const auto scan = lengths.wide ? running_sums<int64_t> : running_sums<int32_t>;
    Schedule(1, 0.5 * lengths.count).run_alone([&] { scan(lengths.data, lengths.count, offsets); });
  }
};

// The starts of bags that all have one length, for the guard.
class Multiples : public Runner {
 public:
  explicit Multiples(Value) {}

  void run(Call& call) const override {
    const int64_t count = call["count"].integer(), step = call["step"].integer();
    auto* starts = reinterpret_cast<int64_t*>(call.result(Dtype::kInt64, {count}).data);
    for (int64_t bag = 0; bag < count; ++bag) starts[bag] = bag * step;
  }
};

[[maybe_unused]] const bool registered = register_runner<LengthsToOffsets>("lengths_to_offsets") &&
                                         register_runner<Multiples>("multiples");

}  // namespace
}  // namespace dispatch
