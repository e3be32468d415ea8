// What the stand-in's own files share.
#pragma once

#include <cuda_runtime.h>

#include <mutex>

namespace stand_in {

constexpr size_t kMaxSharedBytes = 48 << 10;  // What a kernel gets without asking for more.
constexpr unsigned kMaxBlockThreads = 1024;
constexpr int kJunk = 0xff;  // NaN as a float, and -1 as an index.

// Held in every call of the runtime.
extern std::recursive_mutex lock;

// Since the process began. A wait is the host's, for one stream or event.
struct Counts {
  long waits, device_waits, allocations;
};
extern Counts counts;

long setting(const char* variable, long fallback);
// Keeps an error for cudaGetLastError.
cudaError_t fail(cudaError_t status);
// Fails once the GPU is lost, and stops the process if the wrong GPU is current.
cudaError_t usable();

// For calls that spoil every capture, unless the thread has relaxed the rules.
cudaError_t unsafe_call();

// Work runs as late as CUDA allows: when the host or another stream waits for it. Under
// STAND_IN_EAGER=1 it runs as early, so that a fault lands while the host is still in its call.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);
bool run_next(cudaStream_t stream);
void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

void make_blocking(cudaStream_t stream);
void destroy_stream(cudaStream_t stream);
void begin_capture(cudaStream_t stream);
cudaGraph_t end_capture(cudaStream_t stream);  // Null if it was spoiled.
void launch_graph(cudaGraph_t graph, cudaStream_t stream);
void destroy_graph(cudaGraph_t graph);

// Device memory is unreadable except between these calls.
void open_device_memory();
void close_device_memory();

}  // namespace stand_in
