// A block's threads, as fibers. Blocks run one after another. In a block, each warp runs as far
// as it can before the next one starts, and so does each lane in a warp: first to last, or last
// to first under STAND_IN_REVERSED=1. This file is built without sanitizers.
#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>

#include "machine.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;
// The second half is never handed out, so that an overrun lands in poison.
uint4 dispatch_shared_memory[2 * stand_in::kMaxSharedBytes / sizeof(uint4)];

namespace stand_in {
namespace {

constexpr int kWarp = 32;
constexpr size_t kStackBytes = 128 << 10;

enum class State { kReady, kAtBarrier, kAtExchange, kDone };

struct Fiber {
  void* place[5];
  bool exists;
  State state;
  int line;
  unsigned mask;
  uint64_t value;
  uint64_t received[kWarp];
};

Fiber fibers[kMaxBlockThreads];
void* scheduler[5];
const std::function<void()>* body;

// These builtins skip the system call of swapcontext, which would take most of the time. With
// `noipa`, a caller does not count on a register merely because the callee's code leaves it alone.
[[gnu::noipa]] void jump(void** place) { __builtin_longjmp(place, 1); }

[[gnu::noipa]] void switch_to(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void pause(State state, int line) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state;
  self.line = line;
  switch_to(self.place, scheduler);
}

void serve() {
  for (;;) {
    (*body)();
    pause(State::kDone, 0);
  }
}

[[gnu::noipa]] void enter_new_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = std::malloc(kStackBytes);
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, serve, 0);
  setcontext(&context);
}

[[gnu::noipa]] void resume(Fiber& fiber) {
  if (__builtin_setjmp(scheduler)) return;
  if (fiber.exists) jump(fiber.place);
  fiber.exists = true;
  enter_new_fiber();
}

bool is_reversed() {
  static const bool reversed = setting("STAND_IN_REVERSED", 0);
  return reversed;
}

unsigned in_order(unsigned step, unsigned count) { return is_reversed() ? count - 1 - step : step; }

// Completes the exchange that this lane waits in, if every lane in its mask has arrived.
void try_exchange(Fiber* warp, const Fiber& waiting) {
  uint64_t values[kWarp] = {};
  for (int lane = 0; lane < kWarp; ++lane) {
    if (!(waiting.mask >> lane & 1)) continue;
    const Fiber& other = warp[lane];
    if (other.state != State::kAtExchange) return;
    if (other.mask != waiting.mask || other.line != waiting.line) return;
    values[lane] = other.value;
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    if (!(waiting.mask >> lane & 1)) continue;
    std::copy_n(values, kWarp, warp[lane].received);
    warp[lane].state = State::kReady;
  }
}

void run_warp(unsigned first) {
  Fiber* warp = fibers + first;
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (unsigned step = 0; step < kWarp; ++step) {
      const unsigned lane = in_order(step, kWarp);
      if (warp[lane].state != State::kReady) continue;
      has_moved = true;
      threadIdx = dim3(first + lane, 0, 0);
      resume(warp[lane]);
      if (warp[lane].state == State::kAtExchange) try_exchange(warp, warp[lane]);
    }
  }
  if (std::any_of(warp, warp + kWarp, [](Fiber& f) { return f.state == State::kAtExchange; })) {
    stop("a lane in a warp operation's mask never reaches it");
  }
}

void run_block() {
  const unsigned warps = blockDim.x / kWarp;
  do {
    for (unsigned thread = 0; thread < blockDim.x; ++thread) fibers[thread].state = State::kReady;
    for (unsigned step = 0; step < warps; ++step) run_warp(in_order(step, warps) * kWarp);
    for (unsigned thread = 1; thread < blockDim.x; ++thread) {
      if (fibers[thread].line != fibers[0].line) stop("a block's threads diverge at a barrier");
    }
  } while (fibers[0].state == State::kAtBarrier);
}

}  // namespace

void barrier(int line) { pause(State::kAtBarrier, line); }

const uint64_t* exchange(unsigned mask, uint64_t value, int line) {
  if (!(mask >> lane() & 1)) stop("a lane is missing from its own mask");
  Fiber& self = fibers[threadIdx.x];
  self.mask = mask;
  self.value = value;
  pause(State::kAtExchange, line);
  return self.received;
}

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  if (blockDim.x % kWarp || blockDim.y * blockDim.z * gridDim.z != 1) {
    stop("only rows of whole warps in flat grids are simulated");
  }
  body = &thread;
  __asan_poison_memory_region(dispatch_shared_memory, sizeof dispatch_shared_memory);
  __asan_unpoison_memory_region(dispatch_shared_memory, config.dynamicSmemBytes);
  for (unsigned y = 0; y < gridDim.y; ++y) {
    for (unsigned x = 0; x < gridDim.x; ++x) {
      blockIdx = dim3(in_order(x, gridDim.x), in_order(y, gridDim.y), 0);
      std::memset(dispatch_shared_memory, kJunk, config.dynamicSmemBytes);
      run_block();
    }
  }
}

}  // namespace stand_in
