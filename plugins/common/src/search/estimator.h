// The ways to estimate rows' scores for a block of queries. Each hands those that pass to a
// Ranking.
#pragma once

#include "search/code_tiles.h"
#include "search/ranking.h"

namespace dispatch::search {

// A configuration. None changes the result.
struct Tuning {
  Tuning(Value settings, Storage storage);

  int64_t block;     // The most queries to a sweep.
  int64_t few;       // With more queries, rows are decoded and go through the tiles of `gemm`.
  int64_t m0, n0;    // Those tiles.
  int64_t prefetch;  // In rows.
  const gemm::TileSet* byte_tiles = nullptr;  // If rows may also be multiplied as bytes.
  const CodeTiles* code_tiles = nullptr;      // If their codes may be multiplied as they are.
};

class Estimator {
 public:
  virtual ~Estimator() = default;
  // The list may be of any length, and goes on for kPanelRows + `ahead` more.
  virtual void estimate(RowList rows) = 0;
};

// In float32, which leaves little doubt.
std::unique_ptr<Estimator> float_estimator(const Rows& table, const Tuning& tuning, Ranking&);
// These are quicker and looser. One rounds the decoded rows and the queries to bytes, and the
// others only the queries. The last takes one query, and rows that suit a row tile.
std::unique_ptr<Estimator> byte_estimator(const Rows& table, const Tuning& tuning, Ranking&);
std::unique_ptr<Estimator> code_panel_estimator(const Rows& table, const Tuning& tuning, Ranking&);
std::unique_ptr<Estimator> code_row_estimator(const Rows& table, const Tuning& tuning, Ranking&);

}  // namespace dispatch::search
