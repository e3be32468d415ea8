#include "probe/probe.h"

#ifdef __APPLE__
#include <sys/sysctl.h>
#else
#include <sys/auxv.h>
#endif

namespace dispatch {

#ifdef __APPLE__

namespace {

bool has(const char* name) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
}

}  // namespace

std::vector<Feature> probe_features() {
  return {
      {"neon", has("hw.optional.neon") || has("hw.optional.AdvSIMD"), true},
      {"dotprod", has("hw.optional.arm.FEAT_DotProd"), false},
      {"bf16", has("hw.optional.arm.FEAT_BF16"), false},
  };
}

#else

std::vector<Feature> probe_features() {
  // The kernel's HWCAP_ASIMD, HWCAP_ASIMDDP and HWCAP2_BF16. Older C libraries name only the first.
  constexpr unsigned long kAdvancedSimd = 1 << 1, kDotProduct = 1 << 20, kBfloat16 = 1 << 14;
  const unsigned long capabilities = getauxval(AT_HWCAP);
  return {
      {"neon", (capabilities & kAdvancedSimd) != 0, true},
      {"dotprod", (capabilities & kDotProduct) != 0, false},
      {"bf16", (getauxval(AT_HWCAP2) & kBfloat16) != 0, false},
  };
}

#endif

}  // namespace dispatch
