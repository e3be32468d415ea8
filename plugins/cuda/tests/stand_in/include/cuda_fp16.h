#pragma once

#include <cuda_runtime.h>

struct __half {
#ifdef __aarch64__
  __fp16 value;
#else
  _Float16 value;
#endif
};

inline __half __ushort_as_half(unsigned short bits) { return stand_in::same_bits<__half>(bits); }
inline unsigned short __half_as_ushort(__half half) { return stand_in::same_bits<uint16_t>(half); }
inline float __half2float(__half half) { return half.value; }
inline __half __float2half_rn(float value) { return {static_cast<decltype(__half::value)>(value)}; }
