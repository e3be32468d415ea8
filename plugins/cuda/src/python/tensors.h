// PyTorch's tensors and its current stream, through DLPack's exchange table. All of it needs the
// GIL.
#pragma once

#include "common/src/guard/dlpack.h"
#include "python/binding.h"

namespace dispatch {

bool follows_pytorch();

// (address, (code, bits, lanes), shape, strides in elements or None).
py::tuple described(const dlpack::View& view);

}  // namespace dispatch
