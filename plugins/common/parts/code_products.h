// For an ISA with no fast product of bytes, whose searches decode every row to floats.
#pragma once

#include "search/code_tiles.h"

namespace dispatch::search {

inline const CodeTiles* code_tiles(int /*bits*/, bool /*has_dot_product*/) { return nullptr; }

}  // namespace dispatch::search
