// A search's products of codes, which only the dot product makes faster than those of floats.
#pragma once

#include "search/code_tiles.h"

namespace dispatch::search {

const CodeTiles* dot_product_code_tiles(int bits);

inline const CodeTiles* code_tiles(int bits, bool has_dot_product) {
  return has_dot_product ? dot_product_code_tiles(bits) : nullptr;
}

}  // namespace dispatch::search
