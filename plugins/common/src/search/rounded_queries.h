// A ranking's unit queries as q = s z + e, with z in bytes, in the order that a code tile reads.
#pragma once

#include "search/code_tiles.h"
#include "search/ranking.h"

namespace dispatch::search {

// Each has the query's gain as a factor.
struct QueryTerms {
  float step;      // s
  float start;     // -s sum z
  float total;     // sum q
  float residual;  // |e|, or a little more
  float gain;
};

struct RoundedQueries {
  RoundedQueries(const Rows& table, const CodeTiles& tiles, const Ranking& ranking,
                 bool for_row_tile);

  VectorBlock factors;
  std::vector<QueryTerms> terms;
};

DISPATCH_INLINE simd::Floats size_of(simd::Floats a) {
  return simd::as_floats(simd::bit_and(simd::as_ints(a), simd::splat_int(0x7FFFFFFF)));
}

}  // namespace dispatch::search
