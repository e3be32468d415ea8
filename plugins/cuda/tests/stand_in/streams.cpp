// Streams, events and graphs. Any number names a stream, which waits for no other unasked, like
// PyTorch's. One that is made blocking, like CuPy's by default, takes turns with the legacy stream.
// A capture is spoiled by all that spoils a real one.
#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "machine.h"

using namespace stand_in;
using Clock = std::chrono::steady_clock;

struct CUuserObject_st {
  void* value;
  cudaHostFn_t destroy;
  ~CUuserObject_st() { destroy(value); }
};

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
  std::vector<std::shared_ptr<CUuserObject_st>> objects;
  bool is_spoiled = false;
};

namespace {

struct Mark {
  cudaStream_t stream;
  bool is_reached = false;
  cudaGraph_t graph = nullptr;
  Clock::time_point time{};
};

auto& queues = *new std::map<cudaStream_t, std::deque<std::function<void()>>>;
auto& captures = *new std::map<cudaStream_t, cudaGraph_t>;
auto& destroyed = *new std::set<cudaStream_t>;
auto& blocking = *new std::set<cudaStream_t>{cudaStreamPerThread};
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

void run_until(cudaStream_t stream, const bool& is_reached) {
  if (queues[stream].empty()) return;
  open_device_memory();
  while (!is_reached && run_next(stream)) {
  }
  close_device_memory();
}

cudaGraph_t capture_of(cudaStream_t stream) {
  if (!stream) stop("stream 0 means different things under different compiler flags");
  if (destroyed.count(stream)) stop("a destroyed stream is used");
  const auto found = captures.find(stream);
  return found == captures.end() ? nullptr : found->second;
}

cudaError_t spoil(cudaGraph_t graph) {
  graph->is_spoiled = true;
  return fail(cudaErrorStreamCaptureUnsupported);
}

cudaError_t spoil_all() {
  cudaError_t status = usable();
  for (const auto& entry : captures) status = spoil(entry.second);
  return status;
}

// The capture that any use of this stream would have to wait for.
cudaGraph_t capture_blocking(cudaStream_t stream) {
  for (const auto& [captured, graph] : captures) {
    if (stream == cudaStreamLegacy && blocking.count(captured)) return graph;
  }
  return nullptr;
}

void take_turn(cudaStream_t stream) {
  const auto follow = [&](cudaStream_t earlier) {
    if (queues[earlier].empty()) return;
    const auto is_reached = std::make_shared<bool>(false);
    queues[earlier].push_back([=] { *is_reached = true; });
    queues[stream].push_back([=] { run_until(earlier, *is_reached); });
  };
  if (blocking.count(stream)) follow(cudaStreamLegacy);
  if (stream == cudaStreamLegacy) std::for_each(blocking.begin(), blocking.end(), follow);
}

}  // namespace

struct CUevent_st {
  bool keeps_time;
  std::shared_ptr<Mark> mark;
};

cudaError_t stand_in::unsafe_call() {
  const bool is_relaxed = capture_mode == cudaStreamCaptureModeRelaxed && !is_planted("strict");
  return is_relaxed ? usable() : spoil_all();
}

bool stand_in::run_next(cudaStream_t stream) {
  const std::lock_guard hold(lock);
  auto& queue = queues[stream];
  if (queue.empty()) return false;
  const auto work = std::move(queue.front());
  queue.pop_front();
  open_device_memory();
  work();
  close_device_memory();
  return true;
}

cudaError_t stand_in::enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::lock_guard hold(lock);
  if (const cudaError_t status = usable()) return status;
  if (const cudaGraph_t graph = capture_blocking(stream)) return spoil(graph);
  if (const cudaGraph_t graph = capture_of(stream)) {
    graph->nodes.push_back(std::move(work));
  } else {
    take_turn(stream);
    queues[stream].push_back(std::move(work));
    if (setting("STAND_IN_EAGER", 0)) run_until(stream, false);
  }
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
  const cudaError_t status = enqueue(config.stream, [=] { run_grid(config, thread); });
  return is_planted("wait") ? cudaStreamSynchronize(config.stream) : status;
}

void stand_in::make_blocking(cudaStream_t stream) { blocking.insert(stream); }

void stand_in::destroy_stream(cudaStream_t stream) { destroyed.insert(stream); }

void stand_in::begin_capture(cudaStream_t stream) { captures[stream] = new CUgraph_st; }

cudaGraph_t stand_in::end_capture(cudaStream_t stream) {
  std::unique_ptr<CUgraph_st> graph(captures.extract(stream).mapped());
  return graph->is_spoiled ? nullptr : graph.release();
}

// Like a real launch, it keeps the graph's objects until it has run.
void stand_in::launch_graph(cudaGraph_t graph, cudaStream_t stream) {
  for (const auto& node : graph->nodes) enqueue(stream, node);
  enqueue(stream, [objects = graph->objects] {});
}

void stand_in::destroy_graph(cudaGraph_t graph) { delete graph; }

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long*, cudaGraph_t* graph) {
  const std::lock_guard hold(lock);
  if (capture_blocking(stream)) return fail(cudaErrorStreamCaptureImplicit);
  *graph = capture_of(stream);
  *status = !*graph                ? cudaStreamCaptureStatusNone
            : (*graph)->is_spoiled ? cudaStreamCaptureStatusInvalidated
                                   : cudaStreamCaptureStatusActive;
  return usable();
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  cudaGraph_t graph;
  const cudaError_t result = cudaStreamGetCaptureInfo(stream, status, nullptr, &graph);
  if (is_planted("blind")) *status = cudaStreamCaptureStatusNone;
  return result;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* value, cudaHostFn_t destroy,
                                 unsigned, unsigned) {
  *object = new CUuserObject_st{value, destroy};
  return usable();
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned,
                                      unsigned) {
  graph->objects.emplace_back(object);
  if (is_planted("unretained")) graph->objects.pop_back();
  return usable();
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard hold(lock);
  if (const cudaGraph_t graph = capture_of(stream)) return spoil(graph);
  if (const cudaGraph_t graph = capture_blocking(stream)) return spoil(graph);
  ++counts.waits;
  take_turn(stream);
  run_until(stream, false);
  return unsafe_call();
}

cudaError_t cudaDeviceSynchronize() {
  const std::lock_guard hold(lock);
  ++counts.device_waits;
  for (const auto& entry : queues) run_until(entry.first, false);
  return spoil_all();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{!(flags & cudaEventDisableTiming),
                          std::make_shared<Mark>(Mark{nullptr, true})};
  return usable();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard hold(lock);
  event->mark = std::make_shared<Mark>(Mark{stream, false, capture_of(stream)});
  return enqueue(stream, [mark = event->mark] {
    mark->is_reached = true;
    mark->time = Clock::now();
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const std::lock_guard hold(lock);
  if (capture_of(stream) != event->mark->graph) return spoil_all();
  if (is_planted("unordered")) return usable();
  return enqueue(stream, [mark = event->mark] { run_until(mark->stream, mark->is_reached); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const std::lock_guard hold(lock);
  if (event->mark->graph) return spoil_all();
  if (const cudaError_t status = unsafe_call()) return status;
  return event->mark->is_reached ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::lock_guard hold(lock);
  ++counts.waits;
  run_until(event->mark->stream, event->mark->is_reached);
  return cudaEventQuery(event);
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
