#include "probe/probe.h"

#include <cpuid.h>

namespace dispatch {
namespace {

// A CPU can have AVX while its operating system does not preserve the YMM registers.
bool system_saves_ymm(unsigned basic_flags) {
  if (!(basic_flags & bit_OSXSAVE)) return false;
  constexpr unsigned kXmmAndYmm = 0b110;
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & kXmmAndYmm) == kXmmAndYmm;
}

// Measured on Zen 3 and Zen 5. Intel's cores take a microcode assist for each such operand.
bool multiplies_subnormals_fast() {
  constexpr unsigned kZen3Family = 0x19;
  unsigned vendor = 0, version = 0, unused[3];
  __get_cpuid(0, &unused[0], &vendor, &unused[1], &unused[2]);
  __get_cpuid(1, &version, &unused[0], &unused[1], &unused[2]);
  const unsigned family = (version >> 8 & 0xF) + (version >> 20 & 0xFF);
  return vendor == signature_AMD_ebx && family >= kZen3Family;
}

}  // namespace

std::vector<Feature> probe_features() {
  unsigned basic = 0, extended = 0, unused[3];
  __get_cpuid(1, &unused[0], &unused[1], &basic, &unused[2]);
  __get_cpuid_count(7, 0, &unused[0], &extended, &unused[1], &unused[2]);
  return {
      {"avx", (basic & bit_AVX) != 0, true},
      {"avx2", (extended & bit_AVX2) != 0, true},
      {"fma", (basic & bit_FMA) != 0, true},
      {"f16c", (basic & bit_F16C) != 0, true},
      {"os-ymm-state", system_saves_ymm(basic), true},
      {"fast-subnormals", multiplies_subnormals_fast(), false},
  };
}

}  // namespace dispatch
