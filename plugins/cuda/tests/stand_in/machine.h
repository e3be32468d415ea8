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

long setting(const char* variable, long fallback);
// Keeps an error for cudaGetLastError.
cudaError_t fail(cudaError_t status);
// Fails once the GPU is lost, and stops the process if the wrong GPU is current.
cudaError_t usable();

// Work runs as late as CUDA allows: when the host or another stream waits for it.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);
void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

// Device memory is unreadable except between these calls.
void open_device_memory();
void close_device_memory();

}  // namespace stand_in
