// Calls from Python: the memory that they use, and the faults that they leave.
#include <pybind11/stl.h>

#include <set>

#include "python/binding.h"
#include "runtime/faults.h"

namespace dispatch {
namespace {

// A recorded fault points at its op's name, which therefore stays for good.
const char* interned(const std::string& op) {
  static auto& names = *new std::set<std::string>;
  return names.insert(op).first->c_str();
}

// Whether streams that we cannot order may use any of it. Each is a Buffer or a Borrowed.
bool use_all(const py::list& memories, bool writes) {
  bool is_shared = false;
  for (const py::handle memory : memories) {
    if (py::isinstance<Buffer>(memory)) {
      const Buffer& buffer = memory.cast<const Buffer&>();
      buffer.use(writes);
      is_shared |= buffer.is_lent();
    } else {
      is_shared |= memory.attr("is_shared").cast<bool>();
    }
  }
  return is_shared;
}

py::object run(const Caller& caller, const py::list& read, const py::list& written,
               const py::function& function, const py::tuple& args, const py::dict& kwargs) {
  Call call(callers_stream(), caller.op, caller.is_deferred);
  const bool reads_shared = use_all(read, false);
  const bool is_shared = use_all(written, true) || reads_shared;
  if (is_shared) call.refuse_capture("it waits for an array that another library's streams share");
  const py::object result = function(*args, **kwargs);
  if (is_shared) {
    const py::gil_scoped_release release;
    call.wait();
  }
  return result;
}

py::object taken_fault() {
  const std::optional<Fault> fault = take_fault();
  if (!fault) return py::none();
  return py::make_tuple(fault->op, static_cast<int>(fault->kind), fault->position, fault->value,
                        fault->limit);
}

}  // namespace

void define_calls(py::module_& module) {
  py::class_<Caller>(module, "Caller", py::module_local())
      .def(py::init([](const std::string& op, bool is_deferred) {
        return Caller{interned(op), is_deferred};
      }))
      .def("run", &run);
  module.def("current_stream", [] { return reinterpret_cast<uintptr_t>(callers_stream()); });
  module.def(
      "refuse_capture", [](const char* reason) { Call::current().refuse_capture(reason); },
      OnGpuWithoutGil());
  module.def("start_fault_records", &start_fault_records, OnGpuWithoutGil());
  module.def("take_fault", &taken_fault);
}

}  // namespace dispatch
