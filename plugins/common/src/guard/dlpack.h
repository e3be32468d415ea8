// The parts of DLPack 1.3's C exchange table that we read. Only their layout matters, so no
// library's header is needed.
#pragma once

#include <cstdint>

namespace dispatch::dlpack {

constexpr char kExchangeAttribute[] = "__dlpack_c_exchange_api__";
constexpr char kExchangeCapsule[] = "dlpack_exchange_api";
constexpr uint32_t kMajorVersion = 1;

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
};

// Each function returns 0, or else sets a Python error.
struct Exchange {
  uint32_t major_version, minor_version;
  const Exchange* older;
  void *allocate, *export_owned, *import_owned;
  int (*view)(void* tensor, View* view);  // May be null.
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

}  // namespace dispatch::dlpack
