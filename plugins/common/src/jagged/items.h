// Moving values of any dtype as bytes.
#pragma once

#include <vector>

#include "runtime/binding.h"

namespace dispatch {

// A contiguous array whose last axes, after the first `leading`, make one item.
struct Items {
  Items(Value value, int leading)
      : array(value.array()), leading(leading), item_bytes(array.itemsize) {
    require(array.contiguous && array.ndim >= leading, "a contiguous array");
    for (int axis = leading; axis < array.ndim; ++axis) item_bytes *= array.shape[axis];
  }

  // A result of such items under other leading axes.
  uint8_t* result(Call& call, std::initializer_list<std::intptr_t> axes) const {
    std::vector<std::intptr_t> shape(axes);
    shape.insert(shape.end(), array.shape + leading, array.shape + array.ndim);
    const Array made = call.result_like(array, shape.data(), static_cast<int>(shape.size()));
    require(made.contiguous, "a contiguous `out`");
    return made.data;
  }

  Array array;
  int leading;
  int64_t item_bytes;
};

DISPATCH_INLINE void copy_bytes(uint8_t* target, const uint8_t* source, int64_t count) {
  if (count < 32) return copy_short(target, source, static_cast<unsigned>(count));
  std::memcpy(target, source, count);
}

constexpr double copying_nanoseconds(int64_t pieces, double bytes) {
  return 4.0 * pieces + bytes / 16;
}

// The sum of lengths [first, last). Throws InvalidInput if one is negative or the sum passes
// `most`.
int64_t sum_of_lengths(const Integers& lengths, int64_t first, int64_t last, int64_t most);

}  // namespace dispatch
