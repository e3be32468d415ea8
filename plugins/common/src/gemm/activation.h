// The activations of the matrix products. Each keeps NaN, and is within a few units of the last
// place.
#pragma once

#include "runtime/binding.h"

namespace dispatch::gemm {

enum class Activation { kNone, kRelu, kGelu, kSilu, kSigmoid, kTanh };

// From a signature's "activation".
Activation activation_of(Value settings);

// Changes `rows` runs of `count` floats, `stride` bytes apart.
void activate(Activation activation, uint8_t* values, int64_t stride, int64_t rows, int64_t count);

}  // namespace dispatch::gemm
