#include "runtime/pool.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <map>
#include <mutex>

namespace dispatch {
namespace {

constexpr size_t kSmallestBlock = 512;
constexpr size_t kSizesPerDoubling = 8;
constexpr size_t kMostLentBlocks = 1024;

// CUDA sets the flag from a thread of its own, which must not block.
struct InGraph {
  std::shared_ptr<Block> block;
  std::atomic<bool> is_dropped{false};
};

struct Pool {
  std::mutex lock;
  std::multimap<size_t, Block> blocks;
  // Only a wait for the whole device makes these safe to reuse, so they gather until one is due.
  std::vector<Block> once_lent;
  std::list<InGraph> in_graphs;
  size_t limit = 0;
  PoolUsage usage{};
};

// Never destroyed: other libraries drop our arrays while the process exits.
Pool& pool = *new Pool;
using Locked = const std::lock_guard<std::mutex>;

size_t capacity_for(size_t bytes) {
  Locked hold(pool.lock);
  if (bytes > pool.limit) return bytes;
  size_t step = kSmallestBlock;
  while (step * kSizesPerDoubling * 2 <= bytes) step *= 2;
  return (bytes + step - 1) / step * step;
}

// It makes no CUDA call, so an array may be dropped at any time, even during a capture.
void give_back(Block* used) {
  const std::unique_ptr<Block> block(used);
  if (is_forked_child()) return;
  Locked hold(pool.lock);
  pool.usage.in_use -= block->capacity;
  pool.usage.cached += block->capacity;
  if (block->is_lent) return pool.once_lent.push_back(std::move(*block));
  pool.blocks.emplace(block->capacity, std::move(*block));
}

bool is_used_by(const Block& block, const Lane* lane) {
  return std::find(block.users.begin(), block.users.end(), lane) != block.users.end();
}

bool is_idle(const Lane* lane) {
  const cudaError_t status = cudaEventQuery(lane->after_last_call);
  if (status != cudaErrorNotReady) check(status, "ask after an event");
  if (status) cudaGetLastError();
  return status == cudaSuccess;
}

// Another stream's busy block is left alone, or two streams would end up taking turns.
std::unique_ptr<Block> reused(size_t capacity) {
  const Lane* lane = Call::current().lane();
  Locked hold(pool.lock);
  const auto [first, last] = pool.blocks.equal_range(capacity);
  auto found =
      std::find_if(first, last, [&](const auto& entry) { return is_used_by(entry.second, lane); });
  if (found == last) {
    found = std::find_if(first, last, [](const auto& entry) {
      return std::all_of(entry.second.users.begin(), entry.second.users.end(), is_idle);
    });
    if (found == last) return nullptr;
    found->second.users.clear();
  }
  auto block = std::make_unique<Block>(std::move(found->second));
  pool.blocks.erase(found);
  pool.usage.cached -= capacity;
  pool.usage.in_use += capacity;
  return block;
}

void reclaim_from_graphs() {
  std::list<InGraph> dropped;  // Its blocks come back once the lock is free.
  Locked hold(pool.lock);
  for (auto next = pool.in_graphs.begin(); next != pool.in_graphs.end();) {
    const auto kept = next++;
    if (kept->is_dropped) dropped.splice(dropped.end(), pool.in_graphs, kept);
  }
}

void reclaim_lent(size_t cached_bytes) {
  std::vector<Block> lent;
  {
    Locked hold(pool.lock);
    size_t bytes = 0;
    for (const Block& block : pool.once_lent) bytes += block.capacity;
    if (bytes <= cached_bytes / 2 && pool.once_lent.size() <= kMostLentBlocks) return;
    lent.swap(pool.once_lent);
  }
  check(cudaDeviceSynchronize(), "finish its work");
  Locked hold(pool.lock);
  for (const Block& block : lent) {
    pool.blocks.emplace(block.capacity, Block{block.data, block.capacity, {}});
  }
}

// Largest first, since those serve the fewest requests for their size.
void shrink_to(size_t cached_bytes) {
  reclaim_lent(cached_bytes);
  std::vector<Block> surplus;
  {
    Locked hold(pool.lock);
    while (pool.usage.cached > cached_bytes && !pool.blocks.empty()) {
      surplus.push_back(std::move(pool.blocks.extract(std::prev(pool.blocks.end())).mapped()));
      pool.usage.cached -= surplus.back().capacity;
    }
  }
  for (const Block& block : surplus) {
    for (const Lane* lane : block.users) {  // cudaFree does not promise to wait.
      check(cudaEventSynchronize(lane->after_last_call), "finish its work");
    }
    check(cudaFree(block.data), "free memory");
  }
}

std::string mebibytes(size_t bytes) { return std::to_string(((bytes - 1) >> 20) + 1) + " MiB"; }

std::unique_ptr<Block> allocated(size_t bytes) {
  void* const data = allocate_on_gpu(bytes);
  Locked hold(pool.lock);
  pool.usage.in_use += bytes;
  return std::make_unique<Block>(Block{data, bytes, {}});
}

}  // namespace

void (*empty_other_pools)() = [] {};

void* allocate_on_gpu(size_t bytes) {
  void* data = nullptr;
  // The driver might call an absurd size invalid, and emptying a pool for it would be in vain.
  const bool can_fit = bytes <= current_gpu().memory;
  cudaError_t status = can_fit ? cudaMalloc(&data, bytes) : cudaErrorMemoryAllocation;
  for (const auto make_room : {empty_pool, empty_other_pools}) {
    if (!can_fit || status != cudaErrorMemoryAllocation || Call::current().is_captured()) break;
    cudaGetLastError();
    make_room();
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

std::shared_ptr<Block> take_block(size_t bytes) {
  const size_t capacity = capacity_for(bytes);
  std::unique_ptr<Block> found = reused(capacity);
  if (!found) {
    reclaim_from_graphs();
    found = allocated(capacity);
  }
  const std::shared_ptr<Block> block(found.release(), give_back);
  use_block(block, true);
  return block;
}

void use_block(const std::shared_ptr<Block>& block, bool writes) {
  Call& call = Call::current();
  call.hold(block);
  Locked hold(pool.lock);
  if (writes) {
    for (const Lane* lane : block->users) call.follow(*lane);
    block->users.assign(1, call.lane());
    block->writer = call.lane();
  } else if (!is_used_by(*block, call.lane())) {
    if (block->writer) call.follow(*block->writer);
    block->users.push_back(call.lane());
  }
}

void keep_for_graph(const std::shared_ptr<Block>& block, cudaStream_t capturing) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(capturing, &status, nullptr, &graph), "find the graph");
  if (status != cudaStreamCaptureStatusActive) throw CudaError("the graph's capture has failed");
  Locked hold(pool.lock);
  InGraph& kept = pool.in_graphs.emplace_back();
  kept.block = block;
  const cudaHostFn_t drop = [](void* entry) { static_cast<InGraph*>(entry)->is_dropped = true; };
  cudaUserObject_t owner = nullptr;
  check(cudaUserObjectCreate(&owner, &kept, drop, 1, cudaUserObjectNoDestructorSync),
        "tie memory to the graph");
  check(cudaGraphRetainUserObject(graph, owner, 1, cudaGraphUserObjectMove),
        "tie memory to the graph");
}

void limit_pool(size_t cached_bytes) {
  Locked hold(pool.lock);
  pool.limit = cached_bytes;
}

size_t pool_limit() {
  Locked hold(pool.lock);
  return pool.limit;
}

bool is_pool_overfull() {
  Locked hold(pool.lock);
  return pool.usage.cached > pool.limit || pool.once_lent.size() > kMostLentBlocks;
}

void trim_pool() {
  if (is_pool_overfull()) shrink_to(pool_limit());
}

void empty_pool() {
  Call::current().refuse_capture("it frees memory");
  reclaim_from_graphs();
  shrink_to(0);
}

PoolUsage pool_usage() {
  Locked hold(pool.lock);
  return pool.usage;
}

}  // namespace dispatch
