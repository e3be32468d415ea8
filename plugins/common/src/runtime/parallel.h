// Deciding whether a call is worth threads, and running it on them.
#pragma once

#include <algorithm>

#include "runtime/binding.h"
#include "runtime/pool.h"

namespace dispatch {

// How one call is spread, from a rough estimate of its time on one thread.
class Schedule {
 public:
  Schedule(int thread_limit, double nanoseconds)
      : threads_(
            static_cast<int>(std::clamp<double>(nanoseconds / kWorthAThread, 1, thread_limit))),
        tasks_(threads_ == 1 ? 1
                             : static_cast<int64_t>(std::min(nanoseconds / kWorthATask,
                                                             kTasksPerThread * threads_))),
        releases_gil_(nanoseconds >= kWorthAThread) {}

  int threads() const { return threads_; }
  // Several to a thread, so that a late or slow one holds up little.
  int64_t tasks() const { return tasks_; }

  // Calls body(task) for each of `count` tasks. It must not touch Python, but may throw.
  template <class Body>
  void run(int64_t count, Body body) const {
    const WithoutGil unlocked(releases_gil_);
    if (threads_ == 1) {
      for (int64_t task = 0; task < count; ++task) body(task);
    } else {
      const auto call = [](void* context, int64_t task) { (*static_cast<Body*>(context))(task); };
      run_on_pool(threads_, count, call, &body);
    }
  }

  // For a step of the call that cannot be split.
  template <class Body>
  void run_alone(Body body) const {
    const WithoutGil unlocked(releases_gil_);
    body();
  }

  // Calls body(first, last) on ranges that cover [0, count) and start at multiples of `step`.
  template <class Body>
  void run_ranges(int64_t count, int64_t step, Body body) const {
    if (count == 0) return;
    if (tasks_ == 1) return run_alone([&] { body(int64_t{0}, count); });
    const int64_t size = round_up(ceil_div(count, tasks_), step);
    run(ceil_div(count, size),
        [&](int64_t task) { body(task * size, std::min(count, (task + 1) * size)); });
  }

 private:
  static constexpr double kWorthAThread = 10'000;
  static constexpr double kWorthATask = 5'000;
  static constexpr double kTasksPerThread = 8;

  int threads_;
  int64_t tasks_;
  bool releases_gil_;
};

}  // namespace dispatch
