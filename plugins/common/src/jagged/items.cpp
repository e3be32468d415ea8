#include "jagged/items.h"

#include <algorithm>

namespace dispatch {
namespace {

// The lengths' bits, taken together, bound each of them. That keeps the loop free of branches.
template <class Length>
int64_t checked_sum(const uint8_t* lengths, int64_t count, int64_t most) {
  constexpr int64_t kBlock = 1 << 12;
  constexpr int kLengthBits = std::min<int>(8 * sizeof(Length) - 1, 50);
  using Unsigned = std::make_unsigned_t<Length>;
  uint64_t sum = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    Unsigned bits = 0;
    for (int64_t position = first; position < std::min(count, first + kBlock); ++position) {
      const auto length = read<Unsigned>(lengths + position * sizeof(Length));
      bits |= length;
      sum += length;
    }
    if (bits >> kLengthBits || sum > static_cast<uint64_t>(most)) throw InvalidInput{};
  }
  return static_cast<int64_t>(sum);
}

}  // namespace

int64_t sum_of_lengths(const Integers& lengths, int64_t first, int64_t last, int64_t most) {
  const auto* start = static_cast<const uint8_t*>(lengths.slice(first, last - first).data);
  return (lengths.wide ? checked_sum<int64_t> : checked_sum<int32_t>)(start, last - first, most);
}

}  // namespace dispatch
