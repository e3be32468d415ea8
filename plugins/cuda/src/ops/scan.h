#pragma once

#include "runtime/array.h"
#include "runtime/faults.h"

namespace dispatch {

// Writes `lengths.size + 1` running sums, from 0 to the total. It does not wait for them.
// It reports a negative length or an overflow, unless `faults` is empty.
void running_sums(const Array& lengths, int64_t* sums, const Faults& faults);

// Throws InvalidInput unless the offsets run from 0 to `total` and never decrease.
void require_closed_offsets(Array offsets, int64_t total);
void lengths_to_offsets(Array lengths, Array out);
void unchecked_offsets(Array lengths, Array out);
// Throws unless this build has machine code or PTX that the GPU can run.
void check_machine_code();

}  // namespace dispatch
