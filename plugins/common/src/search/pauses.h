// A long search stops now and then, so that Python can heed a signal and a writer can have its
// turn.
#pragma once

#include <atomic>
#include <chrono>

#include "runtime/parallel.h"

namespace dispatch::search {

class Pauses {
 public:
  // For a call that makes none.
  Pauses() = default;
  // From `dispatch.plugin.reading_in_turns`.
  Pauses(Value wanted, Value give_way)
      : wanted_(static_cast<const int64_t*>(wanted.integers().data)), give_way_(give_way) {
    resume(Clock::now());
  }

  bool is_due() const {
    if (!wanted_) return false;
    return Clock::now() >=
           (__atomic_load_n(wanted_, __ATOMIC_RELAXED) ? for_writers_ : for_signals_);
  }

  // Calls work(worker) for each of the schedule's threads until all have returned true in one
  // round. It returns false when a pause is due.
  template <class Work>
  void run(const Schedule& schedule, Work work) {
    for (std::atomic<bool> is_done = true;; is_done = true) {
      schedule.run(schedule.threads(), [&](int64_t worker) {
        if (!work(worker)) is_done = false;
      });
      if (is_done) return;
      const Clock::time_point start = Clock::now();
      give_way_.call();
      resume(start);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::duration kShortest = std::chrono::milliseconds(1);
  static constexpr Clock::duration kLongest = std::chrono::milliseconds(80);

  // A writer that never rests still leaves the search most of the time.
  void resume(Clock::time_point paused) {
    const Clock::time_point now = Clock::now();
    for_writers_ = now + std::clamp(4 * (now - paused), kShortest, kLongest);
    for_signals_ = now + kLongest;
  }

  const int64_t* wanted_ = nullptr;
  Value give_way_{nullptr};
  Clock::time_point for_writers_, for_signals_;
};

}  // namespace dispatch::search
