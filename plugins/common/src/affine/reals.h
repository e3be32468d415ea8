// The float types that affine quantization reads.
#pragma once

#include "rows/table_format.h"

namespace dispatch {

struct RealType {
  explicit RealType(const std::string& dtype)
      : is_double(dtype == "float64"),
        storage(is_double ? Storage::kF32 : TableFormat(dtype, "plain", 0).storage()) {}

  int64_t size() const { return is_double ? 8 : bits_of(storage) / 8; }

  bool is_double;
  Storage storage;
};

}  // namespace dispatch
