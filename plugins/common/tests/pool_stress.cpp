// Drives the pool from several callers at once, for ThreadSanitizer. All that tasks and callers
// share is plain memory, so only the pool's own ordering keeps it free of races.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>
#include <vector>

#include "runtime/pool.h"

namespace {

constexpr int kCallers = 3, kJobsPerCaller = 1500, kMostThreads = 6, kMostTasks = 40;
constexpr std::chrono::microseconds kUntilWorkersSleep{600};

std::atomic<long> tasks_on_workers{0};

struct Failure {};

struct Job {
  std::thread::id caller;
  std::int64_t failing_task;
  std::vector<int> runs;
};

void run_task(void* context, std::int64_t task) {
  Job& job = *static_cast<Job*>(context);
  // Lets workers in, even on one CPU.
  if (task % 8 == 0) std::this_thread::yield();
  // Relaxed, or the count itself would order the threads and hide a race.
  if (std::this_thread::get_id() != job.caller)
    tasks_on_workers.fetch_add(1, std::memory_order_relaxed);
  ++job.runs[task];
  if (job.failing_task >= 0 && task >= job.failing_task) throw Failure{};
}

void expect(bool holds, const char* expectation) {
  if (holds) return;
  std::fprintf(stderr, "expected that %s\n", expectation);
  std::_Exit(1);
}

void run_jobs(unsigned seed) {
  std::minstd_rand random(seed);
  for (int turn = 0; turn < kJobsPerCaller; ++turn) {
    const std::int64_t count = random() % kMostTasks;
    const bool fails = count > 0 && random() % 8 == 0;
    Job job{std::this_thread::get_id(), fails ? static_cast<std::int64_t>(random() % count) : -1,
            std::vector<int>(count)};
    bool failed = false;
    try {
      dispatch::run_on_pool(1 + random() % kMostThreads, count, run_task, &job);
    } catch (const Failure&) {
      failed = true;
    }
    expect(failed == fails, "a task's exception reaches its own caller");
    for (const int runs : job.runs) expect(runs == 1 || (fails && runs == 0), "a task runs once");
    if (turn % 50 == 0) std::this_thread::sleep_for(kUntilWorkersSleep);
  }
}

}  // namespace

int main() {
  std::vector<std::thread> callers;
  for (unsigned seed = 1; seed <= kCallers; ++seed) callers.emplace_back(run_jobs, seed);
  for (std::thread& caller : callers) caller.join();
  run_jobs(kCallers + 1);  // Alone, so that its pauses put the workers to sleep.
  expect(tasks_on_workers > 0, "workers took part");
  std::printf("the pool ran %d jobs, and %ld of their tasks on workers\n",
              (kCallers + 1) * kJobsPerCaller, tasks_on_workers.load());
}
