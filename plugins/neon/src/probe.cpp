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
  };
}

#else

std::vector<Feature> probe_features() {
  // The kernel's HWCAP_ASIMD and HWCAP_ASIMDDP. Older C libraries do not name the second.
  constexpr unsigned long kAdvancedSimd = 1 << 1, kDotProduct = 1 << 20;
  const unsigned long capabilities = getauxval(AT_HWCAP);
  return {
      {"neon", (capabilities & kAdvancedSimd) != 0, true},
      {"dotprod", (capabilities & kDotProduct) != 0, false},
  };
}

#endif

}  // namespace dispatch
