#pragma once

#include <new>
#include <utility>

#include "runtime/basics.h"

namespace dispatch {

// Memory that grows to the most that it was asked for.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch() { ::operator delete(memory_, kAlignment); }

  // Aligned to a cache line. What an earlier call returned may be gone.
  uint8_t* take(int64_t bytes) {
    if (bytes > bytes_) {
      ::operator delete(std::exchange(memory_, ::operator new(bytes, kAlignment)), kAlignment);
      bytes_ = bytes;
    }
    return static_cast<uint8_t*>(memory_);
  }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine};

  void* memory_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace dispatch
