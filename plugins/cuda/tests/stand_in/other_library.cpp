// For tests, through ctypes: what PyTorch or CuPy would do on streams of their own.
#include <cuda_runtime.h>

#pragma GCC visibility push(default)
extern "C" {

int fill_on(cudaStream_t stream, void* target, int byte, size_t bytes) {
  return cudaMemsetAsync(target, byte, bytes, stream);
}

int download_on(cudaStream_t stream, void* target, const void* source, size_t bytes) {
  return cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, stream);
}

int wait_for(cudaStream_t stream) { return cudaStreamSynchronize(stream); }

int current_gpu() {
  int ordinal = -1;
  cudaGetDevice(&ordinal);
  return ordinal;
}
}
#pragma GCC visibility pop
