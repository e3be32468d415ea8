#include "x86/features.h"

namespace dispatch {

std::vector<Feature> probe_features() {
  std::vector<Feature> features = x86::avx2_features();
#ifdef DISPATCH_PORTABLE
  features.insert(features.end(),
                  {{"portable-build", true, false}, {"vnni", true, false}, {"bf16", true, false}});
#else
  // The mask registers, the upper halves of ZMM0 to 15, and ZMM16 to 31.
  constexpr unsigned kMaskState = 1 << 5, kZmmState = 0b11 << 6;
  constexpr unsigned kBfloat16 = 1 << 5;
  const x86::Leaf extended(7);
  features.insert(features.end(),
                  {
                      {"avx512f", (extended.ebx & bit_AVX512F) != 0, true},
                      {"avx512bw", (extended.ebx & bit_AVX512BW) != 0, true},
                      {"avx512dq", (extended.ebx & bit_AVX512DQ) != 0, true},
                      {"avx512vl", (extended.ebx & bit_AVX512VL) != 0, true},
                      {"os-mask-state", x86::system_saves(kMaskState), true},
                      {"os-zmm-state", x86::system_saves(kZmmState), true},
                      {"vnni", (extended.ecx & bit_AVX512VNNI) != 0, false},
                      {"bf16", extended.eax > 0 && (x86::Leaf(7, 1).eax & kBfloat16) != 0, false},
                  });
#endif
  features.push_back(x86::fast_subnormals());
  // Only Zen 4 has AVX-512 in its family.
  const bool is_zen4 = x86::amd_family() == x86::kZen3And4 && x86::Leaf(7).ebx & bit_AVX512F;
  features.push_back({"fast-l2-prefetch", is_zen4, false});
  return features;
}

}  // namespace dispatch
