#pragma once

#include <unistd.h>

namespace dispatch {

// Calls into Python. At shutdown CPython ends a daemon thread by unwinding it, and our destructors
// would then run without the GIL. Park the thread instead, as newer versions do themselves.
template <class Function>
auto into_python(Function function) {
  struct ParkIfUnwinding {
    bool is_unwinding = true;
    ~ParkIfUnwinding() {
      while (is_unwinding) pause();
    }
  } park;
  const auto result = function();
  park.is_unwinding = false;
  return result;
}

}  // namespace dispatch
