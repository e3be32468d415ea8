// What CPUID and XCR0 say, for the probes of x86-64 plugins.
#pragma once

#include <cpuid.h>

#include "probe/probe.h"

namespace dispatch::x86 {

// All zero for a leaf that the CPU does not have.
struct Leaf {
  explicit Leaf(unsigned number, unsigned part = 0) {
    __get_cpuid_count(number, part, &eax, &ebx, &ecx, &edx);
  }

  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

// A CPU can have registers that its operating system does not preserve. `states` are bits of XCR0.
inline bool system_saves(unsigned states) {
  if (!(Leaf(1).ecx & bit_OSXSAVE)) return false;
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & states) == states;
}

inline std::vector<Feature> avx2_features() {
  constexpr unsigned kXmmAndYmm = 0b110;
  const unsigned basic = Leaf(1).ecx;
  return {
      {"avx", (basic & bit_AVX) != 0, true},
      {"avx2", (Leaf(7).ebx & bit_AVX2) != 0, true},
      {"fma", (basic & bit_FMA) != 0, true},
      {"f16c", (basic & bit_F16C) != 0, true},
      {"os-ymm-state", system_saves(kXmmAndYmm), true},
  };
}

constexpr unsigned kZen3And4 = 0x19;

// 0 for another maker's CPU.
inline unsigned amd_family() {
  const unsigned version = Leaf(1).eax;
  return Leaf(0).ebx == signature_AMD_ebx ? (version >> 8 & 0xF) + (version >> 20 & 0xFF) : 0;
}

// Measured on Zen 3 to 5. Intel's cores take a microcode assist for each such operand.
inline Feature fast_subnormals() { return {"fast-subnormals", amd_family() >= kZen3And4, false}; }

}  // namespace dispatch::x86
