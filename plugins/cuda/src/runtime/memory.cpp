#include "runtime/memory.h"

#include <map>
#include <mutex>
#include <vector>

#include "runtime/context.h"

namespace dispatch {
namespace {

constexpr size_t kSmallestBlock = 512;
constexpr size_t kSizesPerDoubling = 8;

struct Pool {
  std::mutex lock;
  std::multimap<size_t, void*> blocks;
  std::vector<int*> flags;
  size_t limit = 0;
  PoolUsage usage{};
};

// Never destroyed: other libraries drop our arrays while the process exits.
Pool& pool = *new Pool;

size_t capacity_for(size_t bytes) {
  if (bytes > pool.limit) return bytes;
  size_t step = kSmallestBlock;
  while (step * kSizesPerDoubling * 2 <= bytes) step *= 2;
  return (bytes + step - 1) / step * step;
}

// Largest first, since those serve the fewest requests for their size.
void shrink_to(size_t cached_bytes) {
  if (pool.usage.cached > cached_bytes) synchronize();  // cudaFree does not promise to wait.
  while (pool.usage.cached > cached_bytes) {
    const auto [capacity, data] = *pool.blocks.rbegin();
    pool.blocks.erase(std::prev(pool.blocks.end()));
    pool.usage.cached -= capacity;
    check(cudaFree(data), "free memory");
  }
}

std::string mebibytes(size_t bytes) { return std::to_string(((bytes - 1) >> 20) + 1) + " MiB"; }

void* allocate(size_t bytes) {
  void* data = nullptr;
  // The driver might call an absurd size invalid, and emptying the pool for it would be in vain.
  const bool can_fit = bytes <= current_gpu().memory;
  cudaError_t status = can_fit ? cudaMalloc(&data, bytes) : cudaErrorMemoryAllocation;
  if (can_fit && status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    shrink_to(0);
    status = cudaMalloc(&data, bytes);
  }
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "measure free memory");
    throw OutOfMemory(current_gpu().name + " is out of memory: " + mebibytes(bytes) +
                      " are needed, and " + std::to_string(free >> 20) + " of its " +
                      mebibytes(total) + " are free");
  }
  check(status, "allocate memory");
  return data;
}

}  // namespace

void limit_pool(size_t cached_bytes) {
  const std::lock_guard<std::mutex> hold(pool.lock);
  pool.limit = cached_bytes;
  shrink_to(cached_bytes);
}

void empty_pool() {
  const std::lock_guard<std::mutex> hold(pool.lock);
  shrink_to(0);
}

PoolUsage pool_usage() {
  const std::lock_guard<std::mutex> hold(pool.lock);
  return pool.usage;
}

Buffer::Buffer(size_t bytes) {
  const OnGpu on_gpu;
  if (!bytes) return;
  const std::lock_guard<std::mutex> hold(pool.lock);
  capacity_ = capacity_for(bytes);
  if (const auto block = pool.blocks.find(capacity_); block != pool.blocks.end()) {
    data_ = block->second;
    pool.blocks.erase(block);
    pool.usage.cached -= capacity_;
  } else {
    data_ = allocate(capacity_);
  }
  pool.usage.in_use += capacity_;
}

Buffer::~Buffer() {
  if (!data_ || is_forked_child()) return;
  try {
    const OnGpu on_gpu;
    if (is_shared) check(cudaDeviceSynchronize(), "finish its work");
    const std::lock_guard<std::mutex> hold(pool.lock);
    pool.usage.in_use -= capacity_;
    pool.usage.cached += capacity_;
    pool.blocks.emplace(capacity_, data_);
    shrink_to(pool.limit);
  } catch (const std::exception&) {
    // The runtime is unloading, or the GPU is lost and the next call will say so.
  }
}

// These two have finished with the host's memory when they return, even if it is pinned.
void copy_to_gpu(void* target, const void* source, size_t bytes) {
  if (bytes) check(cudaMemcpy(target, source, bytes, cudaMemcpyHostToDevice), "copy to the GPU");
}

void copy_to_host(void* target, const void* source, size_t bytes) {
  if (bytes) check(cudaMemcpy(target, source, bytes, cudaMemcpyDeviceToHost), "copy to the host");
}

void copy_on_gpu(void* target, const void* source, size_t bytes) {
  if (!bytes) return;
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, cudaStreamLegacy),
        "copy on the GPU");
}

void fill(void* target, uint8_t byte, size_t bytes) {
  if (bytes) check(cudaMemsetAsync(target, byte, bytes, cudaStreamLegacy), "fill memory");
}

FaultFlag::FaultFlag() {
  const std::lock_guard<std::mutex> hold(pool.lock);
  if (pool.flags.empty()) {
    // Under unified addressing, which every supported GPU has, kernels use the host's address.
    void* word = nullptr;
    check(cudaHostAlloc(&word, sizeof(int), cudaHostAllocMapped), "pin host memory");
    pool.flags.push_back(static_cast<int*>(word));
  }
  word_ = pool.flags.back();
  pool.flags.pop_back();
  *word_ = 0;
}

FaultFlag::~FaultFlag() {
  // After an exception, a kernel that can set the flag may still be running.
  if (!has_waited_ && cudaStreamSynchronize(cudaStreamLegacy)) cudaGetLastError();
  const std::lock_guard<std::mutex> hold(pool.lock);
  pool.flags.push_back(word_);
}

void FaultFlag::check_after_waiting() {
  synchronize();
  has_waited_ = true;
  if (*static_cast<volatile int*>(word_)) throw InvalidInput{};
}

}  // namespace dispatch
