// How kernels report a bad value. The host's side is here, and theirs in device/faults.cuh.
#pragma once

#include <optional>

#include "runtime/memory.h"

namespace dispatch {

// In the order of FAULT_KINDS in the Python package. docs/extending.md says what each one's
// position, value and limit are. A scale's value is the bits of a float32.
enum class FaultKind : int {
  kIndex,
  kOffset,
  kLength,
  kRemapping,
  kLongBag,
  kRow,
  kScale,
  kZeroPoint,
  kRange,
};

struct Fault {
  const char* op;
  FaultKind kind;
  int64_t position, value, limit;
};

// In pinned host memory, so that asking costs no CUDA call. It holds a fault while the two counts
// differ. The GPU writes the first, and the host the second.
struct FaultRecord {
  unsigned written, taken;
  Fault fault;
};

// A kernel's argument. The call has met a fault if `*flag == stamp`, so flags need no clearing.
struct Faults {
  unsigned long long* flag = nullptr;  // Null: nothing is reported.
  unsigned long long stamp = 0;
  FaultRecord* record = nullptr;
  unsigned* claims = nullptr;  // Null if the call has the record to itself.
  const char* op = nullptr;
};

enum class Checks {
  kAsCalled,
  // For a call whose later kernels ask `has_met_fault` before they write. It cannot be captured.
  kBeforeWriting,
  // For a check that the host has to see, even in a deferred call.
  kImmediate,
};

// Make one before a call's first launch, give its `faults()` to the kernels, and end with `finish`.
class FaultCheck {
 public:
  explicit FaultCheck(Checks checks = Checks::kAsCalled);
  ~FaultCheck();
  FaultCheck(const FaultCheck&) = delete;
  FaultCheck& operator=(const FaultCheck&) = delete;

  const Faults& faults() const { return faults_; }
  // Unless it is deferred: waits for the stream, and throws InvalidInput if a kernel has reported.
  void finish();

 private:
  Faults faults_;
  std::optional<Buffer> own_flag_;
  bool has_waited_ = false;
};

void start_fault_records();
// The first fault of a deferred call since the last was taken.
std::optional<Fault> take_fault();
bool has_recorded_fault();

}  // namespace dispatch
