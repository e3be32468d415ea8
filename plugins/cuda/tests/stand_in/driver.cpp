// The driver, its GPUs and the error state. Variables that start with STAND_IN_ describe them.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "machine.h"

using namespace stand_in;

namespace {

thread_local cudaError_t last_error = cudaSuccess;
thread_local int current = 0;
int in_use = -1;
pid_t starter = 0;

int gpu_count() { return setting("STAND_IN_GPUS", 1); }
int driver_version() { return setting("STAND_IN_DRIVER", CUDART_VERSION); }

}  // namespace

std::recursive_mutex stand_in::lock;
Counts stand_in::counts;

long stand_in::setting(const char* variable, long fallback) {
  const char* text = std::getenv(variable);
  return text ? std::atol(text) : fallback;
}

bool stand_in::is_planted(const char* fault) {
  const char* planted = std::getenv("STAND_IN_PLANTED");
  return planted && !std::strcmp(planted, fault);
}

void stand_in::stop(const char* fault) {
  std::fprintf(stderr, "CUDA stand-in: %s (block %u, thread %u)\n", fault, blockIdx.x, threadIdx.x);
  _exit(1);
}

cudaError_t stand_in::fail(cudaError_t status) { return last_error = status; }

cudaError_t stand_in::usable() {
  const std::lock_guard hold(lock);
  if (starter != getpid()) stop("the runtime is used in a forked child");
  if (in_use < 0) in_use = current;
  if (in_use != current) stop("work is sent to the wrong GPU");
  return setting("STAND_IN_LOST", 0) ? fail(cudaErrorIllegalAddress) : cudaSuccess;
}

cudaError_t stand_in::load_kernel() {
  return setting("STAND_IN_NO_CODE", 0) ? fail(cudaErrorNoKernelImageForDevice) : usable();
}

const char* cudaGetErrorName(cudaError_t status) {
  switch (status) {
#define NAME(error) \
  case error:       \
    return #error;
    NAME(cudaErrorInvalidValue)
    NAME(cudaErrorInitializationError)
    NAME(cudaErrorInvalidConfiguration)
    NAME(cudaErrorInsufficientDriver)
    NAME(cudaErrorNoDevice)
    NAME(cudaErrorNoKernelImageForDevice)
    NAME(cudaErrorIllegalAddress)
    NAME(cudaErrorStreamCaptureUnsupported)
    NAME(cudaErrorStreamCaptureImplicit)
    default:
      return "cudaErrorUnknown";
  }
}

const char* cudaGetErrorString(cudaError_t) { return "the stand-in refused"; }

cudaError_t cudaGetLastError() {
  const cudaError_t status = last_error;
  last_error = cudaSuccess;
  return status;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = driver_version();
  return cudaSuccess;
}

// Like the real one, it leaves the count unwritten when it fails.
cudaError_t cudaGetDeviceCount(int* count) {
  if (driver_version() / 1000 < CUDART_VERSION / 1000) return fail(cudaErrorInsufficientDriver);
  if (!starter) starter = getpid();
  if (starter != getpid()) return fail(cudaErrorInitializationError);
  if (!gpu_count()) return fail(cudaErrorNoDevice);
  *count = gpu_count();
  return cudaSuccess;
}

// One multiprocessor makes grids small, so that kernels have to stride. An H100 has 132.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  const int capability = ordinal ? 90 : setting("STAND_IN_CAPABILITY", 90);
  *properties = {"", size_t(setting("STAND_IN_MEMORY", 8L << 30)), capability / 10, capability % 10,
                 int(setting("STAND_IN_MULTIPROCESSORS", 1))};
  std::snprintf(properties->name, sizeof properties->name, "CPU stand-in %d", ordinal);
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = current;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  if (ordinal < 0 || ordinal >= gpu_count()) return fail(cudaErrorInvalidDevice);
  current = ordinal;
  return cudaSuccess;
}
