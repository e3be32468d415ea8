#include "search/itinerary.h"

namespace dispatch::search {
namespace {

constexpr int64_t kMostSegments = 32, kLeastSegment = 2048;
// Whole strips and panels of any size.
constexpr int64_t kSampleStep = 96;
// Bounds the time of a list that has few allowed rows.
constexpr int64_t kMostLookedAt = 1 << 16;

}  // namespace

Itinerary::Itinerary(gemm::Span rows, int64_t kept)
    : rows_(rows), segments_(1), sample_(round_up(kept, kSampleStep)) {
  const int64_t least = std::max(kLeastSegment, 4 * sample_);
  while (segments_ < kMostSegments && 2 * segments_ * least <= rows.count) segments_ *= 2;
  advance();
}

Itinerary::Itinerary(Integers bag, int64_t table_rows)
    : rows_{0, bag.count},
      end_(bag.count),
      is_bag_(true),
      bag_(bag),
      table_rows_(table_rows),
      seen_(bag.count) {}

int Itinerary::next(Allowed allowed, int64_t* numbers, int most) {
  const int64_t end = std::min(end_, at_ + kMostLookedAt);
  int64_t at = at_;
  int count = 0;
  if (is_bag_) {
    for (; count < most && at < end; ++at) {
      const int64_t row = numbers[count] = checked_row(bag_[at], table_rows_);
      count += allowed(row) && seen_.insert(row);
    }
  } else if (allowed.flags) {
    for (; count < most && at < end; ++at) {
      numbers[count] = at;
      count += allowed(at);
    }
  } else {
    count = static_cast<int>(std::min<int64_t>(most, end - at));
    for (int place = 0; place < count; ++place) numbers[place] = at + place;
    at += count;
  }
  at_ = at;
  advance();
  return count;
}

void Itinerary::advance() {
  for (; at_ == end_ && leg_ < 2 * segments_; ++leg_) {
    const bool is_sample = leg_ < segments_;
    int64_t segment = leg_ - segments_;
    if (is_sample) {
      // Backwards, with the bits of the count reversed: each halves a gap.
      segment = segments_ - 1;
      for (int64_t bit = 1; bit < segments_; bit *= 2)
        segment -= leg_ & bit ? segments_ / 2 / bit : 0;
    }
    const int64_t first = rows_.first + segment * rows_.count / segments_;
    const int64_t end = rows_.first + (segment + 1) * rows_.count / segments_;
    const int64_t middle = std::max(first, end - sample_);
    at_ = is_sample ? middle : first;
    end_ = is_sample ? end : middle;
  }
}

}  // namespace dispatch::search
