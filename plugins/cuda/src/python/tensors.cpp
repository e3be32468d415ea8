#include "python/tensors.h"

#include <pybind11/stl.h>

namespace dispatch {
namespace {

const dlpack::Exchange* pytorch = nullptr;

// From now on, calls run on the current stream of this type's library. False if it is too old.
bool follow_pytorch(py::handle tensor_type) {
  pytorch = dlpack::exchange_of(tensor_type);
  return pytorch;
}

py::tuple from_tensor(py::handle tensor) {
  dlpack::View view;
  require(pytorch, "an exchange table to view a tensor");
  if (pytorch->view(tensor.ptr(), &view) != 0)
    throw py::buffer_error(py::error_already_set().what());
  return described(view);
}

}  // namespace

bool follows_pytorch() { return pytorch; }

py::tuple described(const dlpack::View& view) {
  const auto extents = [&](const int64_t* first) {
    return std::vector<int64_t>(first, first + view.ndim);
  };
  // Copied first, since making a Python object may run any code.
  const auto shape = extents(view.shape);
  const py::object strides = view.strides ? py::cast(extents(view.strides)) : py::none();
  return py::make_tuple(view.address(), py::make_tuple(view.type_code, view.bits, view.lanes),
                        shape, strides);
}

cudaStream_t callers_stream() {
  void* stream = nullptr;
  if (pytorch && pytorch->current_stream(dlpack::kCuda, current_gpu().ordinal, &stream) != 0) {
    throw py::error_already_set();
  }
  return stream ? static_cast<cudaStream_t>(stream) : cudaStreamLegacy;
}

void define_tensors(py::module_& module) {
  module.def("follow_pytorch", &follow_pytorch);
  module.def("follows_pytorch", &follows_pytorch);
  module.def("from_tensor", &from_tensor);
}

}  // namespace dispatch
