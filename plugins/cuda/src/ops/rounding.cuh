// Stochastic rounding to 16 bits, with the very noise of the reference.
#pragma once

#include "device/access.cuh"

namespace dispatch {

// One step of SplitMix64.
DISPATCH_DEVICE uint64_t mix(uint64_t key) {
  key += 0x9e3779b97f4a7c15u;
  key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9u;
  key = (key ^ key >> 27) * 0x94d049bb133111ebu;
  return key ^ key >> 31;
}

DISPATCH_DEVICE uint32_t row_noise(uint64_t seed, uint64_t step, uint64_t table, uint64_t row) {
  return static_cast<uint32_t>(mix(mix(mix(mix(seed) + step) + table) + row));
}

DISPATCH_DEVICE uint32_t column_noise(uint32_t row_noise, int64_t column) {
  uint32_t bits = row_noise + static_cast<uint32_t>(column) * 0x9e3779b9u;
  bits = (bits ^ bits >> 16) * 0x7feb352du;
  return (bits ^ bits >> 15) * 0x846ca68bu;
}

DISPATCH_DEVICE uint32_t round_to_bfloat(float value, uint32_t noise) {
  return value != value ? 0x7fc0 : (__float_as_uint(value) + (noise >> 16)) >> 16;
}

DISPATCH_DEVICE uint32_t round_to_half(float value, uint32_t noise) {
  if (value != value) return 0x7e00;
  // Lifting a subnormal half into the lowest normal binade puts its last bit at bit 13 too.
  const float size = fabsf(value), lift = size < 0x1p-14f ? 0x1p-14f : 0;
  const float cut = __uint_as_float((__float_as_uint(size + lift) + (noise >> 19)) & 0xffffe000u);
  return to_half(copysignf(cut - lift, value));
}

}  // namespace dispatch
