// Pooled device memory. There is one stream, so a block can be handed out again while kernels
// that use it are still queued: its next user runs after them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dispatch {

struct PoolUsage {
  size_t in_use, cached;
};

// With a limit of 0, every block has its exact size, which lets a sanitizer see overruns.
void limit_pool(size_t cached_bytes);
void empty_pool();
PoolUsage pool_usage();

class Buffer {
 public:
  explicit Buffer(size_t bytes);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  template <class T = uint8_t>
  T* data() const {
    return static_cast<T*>(data_);
  }

  // Streams that we do not know of may be using it.
  bool is_shared = false;

 private:
  void* data_ = nullptr;
  size_t capacity_ = 0;
};

void copy_to_gpu(void* target, const void* source, size_t bytes);
void copy_to_host(void* target, const void* source, size_t bytes);
void copy_on_gpu(void* target, const void* source, size_t bytes);
void fill(void* target, uint8_t byte, size_t bytes);

// How kernels report a bad value: a word of pinned host memory, so that asking costs no copy.
class FaultFlag {
 public:
  FaultFlag();
  ~FaultFlag();
  FaultFlag(const FaultFlag&) = delete;
  FaultFlag& operator=(const FaultFlag&) = delete;

  int* address() const { return word_; }
  // Waits for the stream, and throws InvalidInput if a kernel has set the flag.
  void check_after_waiting();

 private:
  int* word_;
  bool has_waited_ = false;
};

}  // namespace dispatch
