// An array seen as [outer, channels, inner], in runs that need no index arithmetic per element.
#pragma once

#include <algorithm>

#include "runtime/basics.h"

namespace dispatch {

// If `group` is 0 there is one parameter to a channel. Otherwise the parameters are
// [outer, ceil(channels / group), inner].
class Channels {
 public:
  Channels(int64_t outer, int64_t channels, int64_t inner, int64_t group)
      : outer_(outer), channels_(channels), inner_(inner), group_(group) {
    if (group == 0 && channels == 1) inner_ *= std::exchange(outer_, 1);
    // Groups of one are parameters shaped like the array: one long run.
    if (group == 1) *this = Channels(1, outer * channels * inner, 1, 0);
  }

  int64_t size() const { return outer_ * channels_ * inner_; }
  int64_t inner() const { return inner_; }
  int64_t parameter_count() const {
    return group_ ? outer_ * ceil_div(channels_, group_) * inner_ : channels_;
  }
  // Whether a run's elements share one parameter. If not, they take adjacent ones.
  bool shares_parameters() const { return (inner_ == 1) == (group_ != 0); }

  // Calls body(position, count, parameter) for the runs that cover [first, last).
  template <class Body>
  DISPATCH_INLINE void for_runs(int64_t first, int64_t last, Body&& body) const {
    if (first >= last) return;
    // A run covers `inner` elements of a channel, or with no inner axis several channels.
    const int64_t group = group_ ? group_ : inner_ == 1 ? channels_ : 1;
    const int64_t groups = ceil_div(channels_, group);
    const bool shares = shares_parameters();
    int64_t within = first % inner_, channel = first / inner_ % channels_,
            outer = first / inner_ / channels_;
    int64_t block = channel / group;
    while (first < last) {
      const int64_t block_end = std::min(channels_, (block + 1) * group);
      const int64_t count =
          std::min(last - first, inner_ == 1 ? block_end - channel : inner_ - within);
      body(first, count,
           group_ ? (outer * groups + block) * inner_ + (shares ? 0 : within) : channel);
      first += count;
      within = 0;
      channel += inner_ == 1 ? count : 1;
      block += channel == block_end;
      if (channel == channels_) channel = block = 0, ++outer;
    }
  }

 private:
  int64_t outer_, channels_, inner_, group_;
};

}  // namespace dispatch
