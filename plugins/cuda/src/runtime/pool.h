// Pooled device memory, ordered by stream. A block is handed out again while kernels that use it
// are still queued, if its next user runs after them.
#pragma once

#include "runtime/call.h"

namespace dispatch {

struct Block {
  void* data;
  size_t capacity;
  // The lanes that have used it since its last write. Each of them runs after `writer`.
  std::vector<Lane*> users;
  Lane* writer = nullptr;
  // Another library has had it, so streams that we do not know of may be using it.
  bool is_lent = false;
};

struct PoolUsage {
  size_t in_use, cached;
};

// Asks other libraries for the memory that they cache. The bindings set it.
extern void (*empty_other_pools)();
// Outside the pool. If there is no room, it empties our pool and then the others.
void* allocate_on_gpu(size_t bytes);

// For the current call to write. It returns to the pool with its last reference.
std::shared_ptr<Block> take_block(size_t bytes);
// Orders the current call after the uses that it conflicts with.
void use_block(const std::shared_ptr<Block>& block, bool writes);
void keep_for_graph(const std::shared_ptr<Block>& block, cudaStream_t capturing);

// With a limit of 0, every block has its exact size, which lets a sanitizer see overruns.
void limit_pool(size_t cached_bytes);
size_t pool_limit();
bool is_pool_overfull();
// These two wait for the work on the blocks that they free.
void trim_pool();
void empty_pool();
PoolUsage pool_usage();

}  // namespace dispatch
