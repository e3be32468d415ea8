#include "runtime/call.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "runtime/pool.h"

namespace dispatch {
namespace {

thread_local Call* innermost = nullptr;

std::mutex lanes_lock;
auto& lanes = *new std::map<const void*, Lane>;

Lane* lane_of(cudaStream_t stream) {
  // This one handle names another stream in each thread.
  const void* key = stream == cudaStreamPerThread ? static_cast<void*>(&innermost) : stream;
  const std::lock_guard<std::mutex> hold(lanes_lock);
  if (const auto known = lanes.find(key); known != lanes.end()) return &known->second;
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return &(lanes[key] = {event});
}

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaError_t result = cudaStreamIsCapturing(stream, &status);
  if (result == cudaErrorStreamCaptureImplicit) {
    throw CudaError(
        "the default stream cannot be used while a blocking stream is being captured: " +
        explain(result));
  }
  check(result, "use the caller's stream");
  return status != cudaStreamCaptureStatusNone;
}

void order(cudaStream_t earlier, cudaStream_t later) {
  if (earlier == later) return;
  Call::current().refuse_capture("it shares an array with another stream");
  if (is_capturing(earlier) || is_capturing(later)) {
    throw CudaError("an array cannot be shared with a stream that another library is capturing");
  }
  Event(earlier, cudaEventDisableTiming).hold_back(later);
}

}  // namespace

Call::RelaxedCapture::RelaxedCapture() {
  check(cudaThreadExchangeStreamCaptureMode(&mode), "relax the rules of capture");
}

Call::RelaxedCapture::~RelaxedCapture() {
  if (cudaThreadExchangeStreamCaptureMode(&mode)) cudaGetLastError();
}

Call::Call(cudaStream_t stream, const char* op, bool is_deferred)
    : stream_(stream ? stream : cudaStreamLegacy),
      lane_(lane_of(stream_)),
      op_(op),
      is_deferred_(is_deferred),
      is_captured_(is_capturing(stream_)),
      outer_(innermost) {
  innermost = this;
}

Call::~Call() {
  try {
    // Before its blocks can be reused, so that another lane that takes one has this to follow.
    if (has_queued_work_ && !is_captured_) {
      check(cudaEventRecord(lane_->after_last_call, stream_), "record an event");
    }
    held_.clear();
    if (!is_captured_) trim_pool();
  } catch (const std::exception&) {
    // The runtime is unloading, or the GPU is lost and the next call will say so.
  }
  innermost = outer_;
}

bool Call::is_open() { return innermost; }

Call& Call::current() {
  require(innermost, "a call to run in");
  return *innermost;
}

cudaStream_t Call::stream() {
  has_queued_work_ = true;
  return stream_;
}

void Call::refuse_capture(const char* reason) const {
  if (!is_captured_) return;
  throw CudaError(std::string(op_) + " cannot be captured in a CUDA graph: " + reason);
}

void Call::follow(const Lane& other) {
  if (&other == lane_) return;
  // A graph cannot depend on work outside it.
  check(is_captured_ ? cudaEventSynchronize(other.after_last_call)
                     : cudaStreamWaitEvent(stream(), other.after_last_call, 0),
        "make a stream wait");
}

void Call::wait() {
  refuse_capture("it has to wait for the GPU");
  check(cudaStreamSynchronize(stream_), "finish its work");
  has_queued_work_ = false;
}

void Call::hold(const std::shared_ptr<Block>& block) {
  if (!is_captured_) return held_.push_back(block);
  if (std::find(held_.begin(), held_.end(), block) != held_.end()) return;
  keep_for_graph(block, stream_);
  held_.push_back(block);
}

void finish_all_calls() {
  synchronize();
  std::vector<Lane> all;
  {
    const std::lock_guard<std::mutex> hold(lanes_lock);
    for (const auto& entry : lanes) all.push_back(entry.second);
  }
  for (const Lane& lane : all) check(cudaEventSynchronize(lane.after_last_call), "finish its work");
}

void follow_stream(uintptr_t earlier) {
  order(reinterpret_cast<cudaStream_t>(earlier), current_stream());
}

void lead_stream(uintptr_t later) {
  order(current_stream(), reinterpret_cast<cudaStream_t>(later));
}

}  // namespace dispatch
