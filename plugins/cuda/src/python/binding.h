// Python's values as the kernels' operands.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

#include "runtime/array.h"
#include "runtime/call.h"

namespace py = pybind11;

// None, (address, size, type), or an object whose `native` is that.
template <>
struct pybind11::detail::type_caster<dispatch::Array> {
  PYBIND11_TYPE_CASTER(dispatch::Array, const_name("CudaArray | None"));

  bool load(handle source, bool) {
    if (source.is_none()) return true;
    const object native =
        PyTuple_Check(source.ptr()) ? reinterpret_borrow<object>(source) : source.attr("native");
    const auto [address, size, type] = native.cast<std::tuple<uintptr_t, int64_t, int>>();
    value = {reinterpret_cast<uint8_t*>(address), size, static_cast<dispatch::Type>(type)};
    return true;
  }
};

namespace dispatch {

// Who makes a call, and how.
struct Caller {
  const char* op;
  bool is_deferred;
};

// PyTorch's current stream once one of its tensors has been seen, or else the legacy default one.
// It needs the GIL.
cudaStream_t callers_stream();

// For functions that call the CUDA runtime, any call of which may block. They join the call that
// is open, or else are one of their own.
class InCall {
 public:
  InCall() {
    if (!Call::is_open()) own_.emplace(stream_);
  }

 private:
  const cudaStream_t stream_ = Call::is_open() ? nullptr : callers_stream();
  const py::gil_scoped_release release_;
  std::optional<Call> own_;
};

using OnGpuWithoutGil = py::call_guard<InCall>;

void define_calls(py::module_& module);
void define_dlpack(py::module_& module);
void define_ops(py::module_& module);
void define_tensors(py::module_& module);

}  // namespace dispatch
