#include "runtime/faults.h"

#include <atomic>
#include <mutex>

namespace dispatch {
namespace {

// Calls this far apart share a flag. At worst, one of them then reports twice.
constexpr size_t kFlags = 1024;

struct OnDevice {
  unsigned long long flags[kFlags];
  unsigned claims;
};

OnDevice* on_device = nullptr;
FaultRecord* deferred_record = nullptr;
std::atomic<unsigned long long> last_stamp{0};

std::mutex lock;
auto& spare_records = *new std::vector<FaultRecord*>;

// Under unified addressing, which every supported GPU has, kernels use the host's address.
FaultRecord* clean_record() {
  const std::lock_guard<std::mutex> hold(lock);
  void* place = nullptr;
  if (spare_records.empty()) {
    check(cudaHostAlloc(&place, sizeof(FaultRecord), cudaHostAllocMapped), "pin host memory");
  } else {
    place = spare_records.back();
    spare_records.pop_back();
  }
  return new (place) FaultRecord{};
}

bool holds_fault(const FaultRecord& record) {
  return __atomic_load_n(&record.written, __ATOMIC_ACQUIRE) !=
         __atomic_load_n(&record.taken, __ATOMIC_RELAXED);
}

}  // namespace

void start_fault_records() {
  if (deferred_record) return;
  on_device = static_cast<OnDevice*>(allocate_on_gpu(sizeof(OnDevice)));
  fill(on_device, 0, sizeof(OnDevice));
  synchronize();
  deferred_record = clean_record();
}

FaultCheck::FaultCheck(Checks checks) {
  const Call& call = Call::current();
  const bool is_deferred = call.is_deferred() && checks != Checks::kImmediate;
  if (checks == Checks::kBeforeWriting) call.refuse_capture("the host counts an optimizer's steps");
  if (checks == Checks::kImmediate) call.refuse_capture("it has to wait for a check");
  if (!is_deferred) {
    call.refuse_capture(
        "it waits for its checks; use checks=\"deferred\", and a `bounds` other than \"warn\"");
  }
  faults_.op = call.op();
  faults_.stamp = ++last_stamp;
  faults_.flag = on_device->flags + faults_.stamp % kFlags;
  // No other call may clear a flag that guards a table, and a graph has one stamp for every replay.
  if (checks == Checks::kBeforeWriting || call.is_captured()) {
    faults_.flag = own_flag_.emplace(sizeof *faults_.flag).data<unsigned long long>();
    fill(faults_.flag, 0, sizeof *faults_.flag);
  }
  faults_.claims = is_deferred ? &on_device->claims : nullptr;
  faults_.record = is_deferred ? deferred_record : clean_record();
}

FaultCheck::~FaultCheck() {
  if (faults_.claims) return;
  // After an exception, a kernel that can write the record may still be running.
  if (!has_waited_ && cudaStreamSynchronize(current_stream())) cudaGetLastError();
  const std::lock_guard<std::mutex> hold(lock);
  spare_records.push_back(faults_.record);
}

void FaultCheck::finish() {
  if (faults_.claims) return;
  synchronize();
  has_waited_ = true;
  if (holds_fault(*faults_.record)) throw InvalidInput{};
}

// A forked child may not have the pinned page.
bool has_recorded_fault() {
  return deferred_record && !is_forked_child() && holds_fault(*deferred_record);
}

std::optional<Fault> take_fault() {
  if (!has_recorded_fault()) return {};
  const std::lock_guard<std::mutex> hold(lock);
  if (!has_recorded_fault()) return {};
  const Fault fault = deferred_record->fault;
  __atomic_store_n(&deferred_record->taken, deferred_record->taken + 1, __ATOMIC_RELEASE);
  return fault;
}

}  // namespace dispatch
