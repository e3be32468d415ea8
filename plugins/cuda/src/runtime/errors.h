#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

namespace dispatch {

// Python sees these as BackendError, MemoryError and InvalidInput.
struct CudaError : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct InvalidInput {};

// Also clears the runtime's last error, so that it cannot be blamed on a later call.
inline std::string explain(cudaError_t status) {
  static_cast<void>(cudaGetLastError());
  return std::string(cudaGetErrorString(status)) + " (" + cudaGetErrorName(status) + ")";
}

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  const std::string message = std::string("CUDA failed to ") + action + ": " + explain(status);
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  const bool is_sticky = status == cudaErrorIllegalAddress || status == cudaErrorLaunchFailure ||
                         status == cudaErrorMisalignedAddress || status == cudaErrorAssert;
  throw CudaError(is_sticky ? message + "; this process cannot use the GPU again" : message);
}

inline void require(bool condition, const char* wanted) {
  if (!condition) throw std::invalid_argument(std::string("this CUDA kernel needs ") + wanted);
}

}  // namespace dispatch
