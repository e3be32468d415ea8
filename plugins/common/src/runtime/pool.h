// The process's one pool of worker threads.
#pragma once

#include <cstdint>

namespace dispatch {

using TaskFunction = void (*)(void* context, std::int64_t task);

// Runs tasks 0 to count - 1 on up to `threads` threads, the caller among them, and rethrows a
// task's exception. While another call holds the pool, the caller runs them all itself.
void run_on_pool(int threads, std::int64_t count, TaskFunction function, void* context);

}  // namespace dispatch
