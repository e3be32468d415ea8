// Streams and events. Any number names a stream, and none waits for another unasked, like the
// non-blocking streams of PyTorch and CuPy.
#include <chrono>
#include <deque>
#include <map>
#include <memory>

#include "machine.h"

using namespace stand_in;
using Clock = std::chrono::steady_clock;

namespace {

struct Mark {
  cudaStream_t stream;
  bool is_reached = false;
  Clock::time_point time{};
};

auto& queues = *new std::map<cudaStream_t, std::deque<std::function<void()>>>;

void run_until(cudaStream_t stream, const bool& is_reached) {
  auto& queue = queues[stream];
  if (queue.empty()) return;
  open_device_memory();
  while (!is_reached && !queue.empty()) {
    const auto work = std::move(queue.front());
    queue.pop_front();
    work();
  }
  close_device_memory();
}

}  // namespace

struct CUevent_st {
  bool keeps_time;
  std::shared_ptr<Mark> mark;
};

cudaError_t stand_in::enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::lock_guard hold(lock);
  if (!stream) stop("stream 0 means different things under different compiler flags");
  if (const cudaError_t status = usable()) return status;
  queues[stream].push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t stand_in::enqueue_kernel(const cudaLaunchConfig_t& config,
                                     std::function<void()> thread) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535 ||
      !threads || threads > kMaxBlockThreads) {
    return fail(cudaErrorInvalidConfiguration);
  }
  if (config.dynamicSmemBytes > kMaxSharedBytes) return fail(cudaErrorInvalidValue);
  return enqueue(config.stream, [=] { run_grid(config, thread); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard hold(lock);
  run_until(stream, false);
  return usable();
}

cudaError_t cudaDeviceSynchronize() {
  const std::lock_guard hold(lock);
  for (const auto& entry : queues) run_until(entry.first, false);
  return usable();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{!(flags & cudaEventDisableTiming), nullptr};
  return usable();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->mark = std::make_shared<Mark>(Mark{stream});
  return enqueue(stream, [mark = event->mark] {
    mark->is_reached = true;
    mark->time = Clock::now();
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return enqueue(stream, [mark = event->mark] { run_until(mark->stream, mark->is_reached); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::lock_guard hold(lock);
  run_until(event->mark->stream, event->mark->is_reached);
  return usable();
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const std::lock_guard hold(lock);
  if (!start->keeps_time || !end->keeps_time) return fail(cudaErrorInvalidResourceHandle);
  if (!start->mark->is_reached || !end->mark->is_reached) return cudaErrorNotReady;
  const auto elapsed = end->mark->time - start->mark->time;
  *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
