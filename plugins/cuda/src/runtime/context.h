// The one GPU that this process uses.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/errors.h"

namespace dispatch {

struct Gpu {
  int ordinal;
  std::string name;
  int major, minor;
  int multiprocessors;
  uint64_t memory;
};

struct Survey {
  int driver_version = 0;  // 0: there is no driver.
  int runtime_version = 0;
  std::string error_name, error;
  std::vector<Gpu> gpus;
  int current = 0;  // The calling thread's GPU, which another library may have chosen.
};

// Loads the driver, but makes no context.
Survey survey();
void start(const Gpu& gpu);
const Gpu& current_gpu();
bool is_forked_child();

// Makes our GPU current in this thread, and puts back the one that another library chose.
class OnGpu {
 public:
  OnGpu();
  ~OnGpu();
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;

 private:
  int previous_ = 0;
};

class Event {
 public:
  explicit Event(cudaStream_t stream, unsigned flags = cudaEventDefault);
  ~Event();
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void hold_back(cudaStream_t stream) const;
  double seconds_since(const Event& earlier) const;

 private:
  cudaEvent_t event_ = nullptr;
};

// The ordinal of the GPU that holds this address, or -1.
int gpu_holding(uintptr_t address);

}  // namespace dispatch
