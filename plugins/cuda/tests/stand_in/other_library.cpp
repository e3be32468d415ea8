// For tests, through ctypes: what PyTorch or CuPy would do on streams of their own.
#include "machine.h"

#pragma GCC visibility push(default)
extern "C" {

int fill_on(cudaStream_t stream, void* target, int byte, size_t bytes) {
  return cudaMemsetAsync(target, byte, bytes, stream);
}

int upload_on(cudaStream_t stream, void* target, const void* source, size_t bytes) {
  return cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, stream);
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

int set_gpu(int ordinal) { return cudaSetDevice(ordinal); }

// Like PyTorch's allocator: it works during a capture, and is not counted as the plugin's.
void* allocate(size_t bytes) {
  void* address = nullptr;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  cudaMalloc(&address, bytes);
  cudaThreadExchangeStreamCaptureMode(&mode);
  --stand_in::counts.allocations;
  return address;
}

int release(void* address) { return cudaFree(address); }

long count(int which) {
  const auto [waits, device_waits, allocations] = stand_in::counts;
  return which == 0 ? waits : which == 1 ? device_waits : allocations;
}

long run_next(cudaStream_t stream) { return stand_in::run_next(stream); }
void make_blocking(cudaStream_t stream) { stand_in::make_blocking(stream); }
void destroy_stream(cudaStream_t stream) { stand_in::destroy_stream(stream); }
void begin_capture(cudaStream_t stream) { stand_in::begin_capture(stream); }
cudaGraph_t end_capture(cudaStream_t stream) { return stand_in::end_capture(stream); }
void launch_graph(cudaGraph_t graph, cudaStream_t stream) { stand_in::launch_graph(graph, stream); }
void destroy_graph(cudaGraph_t graph) { stand_in::destroy_graph(graph); }
}
#pragma GCC visibility pop
