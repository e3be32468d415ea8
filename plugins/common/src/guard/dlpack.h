// The parts of DLPack 1.3's C exchange table that we read. Only their layout matters, so no
// library's header is needed.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>

namespace dispatch::dlpack {

enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kPinned = 3 };
enum TypeCode : uint8_t { kInt = 0, kUnsigned = 1, kFloat = 2, kBfloat = 4, kBool = 6 };

// Valid until Python code next runs.
struct View {
  void* data;
  int32_t device_type, device_id;
  int32_t ndim;
  uint8_t type_code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;  // Strides count elements.
  uint64_t byte_offset;

  uintptr_t address() const { return reinterpret_cast<uintptr_t>(data) + byte_offset; }
};

// Each function returns 0, or else sets a Python error.
struct Exchange {
  uint32_t major_version, minor_version;
  const Exchange* older;
  void *allocate, *export_owned, *import_owned;
  int (*view)(void* tensor, View* view);  // May be null.
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

// That of a class of tensors. Null unless it is of our version, and gives views.
inline const Exchange* exchange_of(pybind11::handle type) {
  constexpr char kName[] = "dlpack_exchange_api";
  const auto capsule = pybind11::getattr(type, "__dlpack_c_exchange_api__", pybind11::none());
  if (!PyCapsule_IsValid(capsule.ptr(), kName)) return nullptr;
  const auto* table = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return table->major_version == 1 && table->view ? table : nullptr;
}

}  // namespace dispatch::dlpack
