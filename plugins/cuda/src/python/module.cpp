// The native module: the GPU, its memory and its stream.
#include <pybind11/stl.h>

#include "common/src/guard/guard.h"
#include "ops/scan.h"
#include "python/binding.h"
#include "runtime/memory.h"

namespace dispatch {
namespace {

auto on_addresses(void (*copy)(void*, const void*, size_t)) {
  return [copy](uintptr_t target, uintptr_t source, size_t bytes) {
    copy(reinterpret_cast<void*>(target), reinterpret_cast<const void*>(source), bytes);
  };
}

void translate(std::exception_ptr thrown) {
  const auto core = [](const char* name) {
    return py::module_::import("dispatch.plugin").attr(name);
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const InvalidInput&) {
    PyErr_SetNone(core("InvalidInput").ptr());
  } catch (const OutOfMemory& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const CudaError& error) {
    PyErr_SetString(core("BackendError").ptr(), error.what());
  }
}

void define_gpus(py::module_& module) {
  py::class_<Gpu>(module, "Gpu", py::module_local())
      .def_readonly("ordinal", &Gpu::ordinal)
      .def_readonly("name", &Gpu::name)
      .def_readonly("major", &Gpu::major)
      .def_readonly("minor", &Gpu::minor)
      .def_readonly("multiprocessors", &Gpu::multiprocessors)
      .def_readonly("memory", &Gpu::memory);
  py::class_<Survey>(module, "Survey", py::module_local())
      .def(py::init(&survey))
      .def_readonly("driver_version", &Survey::driver_version)
      .def_readonly("runtime_version", &Survey::runtime_version)
      .def_readonly("error_name", &Survey::error_name)
      .def_readonly("error", &Survey::error)
      .def_readonly("current", &Survey::current)
      .def_readonly("gpus", &Survey::gpus);
  module.def("start", &start);
  module.def("is_started", [] { return current_gpu().multiprocessors > 0; });
  module.def("current_ordinal", [] { return current_gpu().ordinal; });
  module.def("check_machine_code", &check_machine_code, OnGpuWithoutGil());
  module.def("gpu_holding", &gpu_holding, OnGpuWithoutGil());
}

// A large array's memory goes back to the driver as soon as it is dropped.
struct Drop {
  void operator()(Buffer* buffer) const {
    delete buffer;
    if (is_forked_child() || !is_pool_overfull()) return;
    try {
      const InCall trims_at_its_end;
    } catch (const std::exception&) {
      // The runtime is unloading, or the GPU is lost and the next call will say so.
    }
  }
};

void define_memory(py::module_& module) {
  static const auto& name = *new std::string(py::str(module.attr("__name__")));
  empty_other_pools = [] {
    const py::gil_scoped_acquire gil;
    py::module_::import((name.substr(0, name.find('.')) + ".memory").c_str())
        .attr("empty_other_pools")();
  };
  py::class_<Buffer, std::unique_ptr<Buffer, Drop>>(module, "Buffer", py::module_local())
      .def(py::init([](size_t bytes) {
        const InCall in_call;
        return new Buffer(bytes);
      }))
      .def_property_readonly(
          "address",
          [](const Buffer& buffer) { return reinterpret_cast<uintptr_t>(buffer.address()); })
      .def_property_readonly("is_shared", &Buffer::is_lent)
      .def("lend", &Buffer::lend, OnGpuWithoutGil());
  module.def("copy_to_gpu", on_addresses(copy_to_gpu), OnGpuWithoutGil());
  module.def("copy_to_host", on_addresses(copy_to_host), OnGpuWithoutGil());
  module.def("copy_on_gpu", on_addresses(copy_on_gpu), OnGpuWithoutGil());
  module.def("write_multiples", &write_multiples, OnGpuWithoutGil());
  module.def("limit_pool", &limit_pool, OnGpuWithoutGil());
  module.def("pool_limit", &pool_limit);
  module.def("empty_pool", &empty_pool, OnGpuWithoutGil());
  module.def(
      "pool_usage",
      [] {
        const PoolUsage usage = pool_usage();
        return std::pair(usage.in_use, usage.cached);
      },
      OnGpuWithoutGil());
}

void define_stream(py::module_& module) {
  py::class_<Event>(module, "Event", py::module_local())
      .def(py::init([] {
        const InCall in_call;
        Call::current().refuse_capture("it is being timed");
        return new Event(current_stream());
      }))
      .def("seconds_since", &Event::seconds_since, OnGpuWithoutGil());
  module.def("synchronize", &synchronize, OnGpuWithoutGil());
  module.def("finish_all_calls", &finish_all_calls, OnGpuWithoutGil());
  module.def("follow_stream", &follow_stream, OnGpuWithoutGil());
  module.def("lead_stream", &lead_stream, OnGpuWithoutGil());
}

}  // namespace
}  // namespace dispatch

PYBIND11_MODULE(_native, module) {
  py::register_local_exception_translator(dispatch::translate);
  dispatch::define_gpus(module);
  dispatch::define_memory(module);
  dispatch::define_stream(module);
  dispatch::define_calls(module);
  dispatch::define_dlpack(module);
  dispatch::define_ops(module);
  module.def("make_guard", &dispatch::guard::make_guard);
  dispatch::define_tensors(module);
}
