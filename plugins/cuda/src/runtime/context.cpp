#include "runtime/context.h"

#include <pthread.h>

namespace dispatch {
namespace {

Gpu chosen{};
bool has_forked = false;

}  // namespace

Survey survey() {
  Survey found;
  found.runtime_version = CUDART_VERSION;
  int count = 0;
  cudaError_t status = cudaDriverGetVersion(&found.driver_version);
  if (status == cudaSuccess) status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) status = cudaGetDevice(&found.current);
  for (int ordinal = 0; status == cudaSuccess && ordinal < count; ++ordinal) {
    cudaDeviceProp gpu;
    status = cudaGetDeviceProperties(&gpu, ordinal);
    if (status != cudaSuccess) break;
    found.gpus.push_back(
        {ordinal, gpu.name, gpu.major, gpu.minor, gpu.multiProcessorCount, gpu.totalGlobalMem});
  }
  if (status != cudaSuccess) {
    found.error_name = cudaGetErrorName(status);
    found.error = explain(status);
  }
  return found;
}

void start(const Gpu& gpu) {
  chosen = gpu;
  if (pthread_atfork(nullptr, nullptr, [] { has_forked = true; })) throw std::bad_alloc();
}

const Gpu& current_gpu() { return chosen; }

bool is_forked_child() { return has_forked; }

OnGpu::OnGpu() {
  if (has_forked) {
    throw CudaError(
        "CUDA was started before this process was forked, and cannot be used in the child;"
        " start workers with multiprocessing's \"spawn\" method");
  }
  check(cudaGetDevice(&previous_), "find the current GPU");
  if (previous_ != chosen.ordinal) check(cudaSetDevice(chosen.ordinal), "select the GPU");
}

// A destructor cannot report. What makes these calls fail also fails the next checked one.
OnGpu::~OnGpu() {
  if (previous_ != chosen.ordinal && cudaSetDevice(previous_)) cudaGetLastError();
}

Event::~Event() {
  if (!has_forked && cudaEventDestroy(event_)) cudaGetLastError();
}

Event::Event(cudaStream_t stream, unsigned flags) {
  check(cudaEventCreateWithFlags(&event_, flags), "create an event");
  if (const cudaError_t status = cudaEventRecord(event_, stream)) {
    cudaEventDestroy(event_);
    check(status, "record an event");
  }
}

void Event::hold_back(cudaStream_t stream) const {
  check(cudaStreamWaitEvent(stream, event_, 0), "make a stream wait");
}

double Event::seconds_since(const Event& earlier) const {
  float milliseconds = 0;
  check(cudaEventSynchronize(event_), "wait for an event");
  check(cudaEventElapsedTime(&milliseconds, earlier.event_, event_), "read a timer");
  return milliseconds / 1e3;
}

int gpu_holding(uintptr_t address) {
  cudaPointerAttributes attributes;
  check(cudaPointerGetAttributes(&attributes, reinterpret_cast<void*>(address)),
        "look up an address");
  if (attributes.type == cudaMemoryTypeUnregistered) return -1;
  // Managed and pinned memory can be reached from any GPU.
  return attributes.type == cudaMemoryTypeDevice ? attributes.device : chosen.ordinal;
}

}  // namespace dispatch
