// What each ISA's probe.cpp provides. It is compiled without ISA flags.
#pragma once

#include <vector>

namespace dispatch {

struct Feature {
  const char* name;
  bool present;
  bool required;  // The kernels' module must not even be loaded without it.
};

std::vector<Feature> probe_features();

}  // namespace dispatch
