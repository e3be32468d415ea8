// Matrix products. A work item computes M0 x N0 results in registers, K0 steps along K at a time.
//
// RESHAPE_RHS copies b into blocks of K0 x N0, H0 of them side by side, and RESHAPE_LHS copies a
// into blocks of M0 x K0, V0 side by side. A block is stored as lines: along K if TRANSPOSE_RHS,
// else across it. INTERLEAVE puts the same line of each neighbouring block next to each other.
// A and B are float, ushort (halves), or uchar and char. Every configuration sums in K's order.

#include "basics.cl"

#define VECTOR(type) PASTE(type, N0)
#define LOAD_VECTOR PASTE(vload, N0)
#define STORE_VECTOR PASTE(vstore, N0)
#define UNROLLED _Pragma("unroll")

// READ_A and READ_B give one term, and READ_B_VECTOR gives N0 neighbouring ones.
#ifdef INTEGERS
#define SUM int
#define MULTIPLY_ADD mad24
// A signed a is read with its top bit flipped, and the host moves its zero point to match.
#define READ_A(from) ((*(from) ^ (int)a_flip) - (int)a_zero)
#define READ_B(from) (*(from) - (int)b_zero)
#define READ_B_VECTOR(from) (PASTE(convert_int, N0)(LOAD_VECTOR(0, from)) - (int)b_zero)
#else
#define SUM float
#define MULTIPLY_ADD multiply_add
#define READ_A(from) (sizeof(*(from)) == 2 ? vload_half(0, (global const half*)(from)) : *(from))
#define READ_B READ_A
#define READ_B_VECTOR(from)                                              \
  (sizeof(B) == 2 ? PASTE(vload_half, N0)(0, (global const half*)(from)) \
                  : LOAD_VECTOR(0, (global const float*)(from)))
#endif

// Element (outer, k) of a matrix, where outer is a's row or b's column. The four strides describe
// row-major, column-major and packed matrices alike.
#define STRIDES(x) long x##_16_outer, long x##_outer, long x##_4_k, long x##_k
#define OUTER_PART(x, outer) (((outer) >> 4) * x##_16_outer + ((outer) & 15) * x##_outer)
#define K_PART(x, k) (((k) >> 2) * x##_4_k + ((k) & 3) * x##_k)

typedef struct {
  int tile, side_by_side;
  bool interleaved;
} Blocks;

#define LHS_BLOCKS ((Blocks){M0, V0, INTERLEAVE_LHS})
#define RHS_BLOCKS ((Blocks){N0, H0, INTERLEAVE_RHS})

// From a block to the next one along K.
INLINE long block_step(Blocks blocks) { return (long)blocks.side_by_side * blocks.tile * K0; }

INLINE int line_length(Blocks blocks) { return TRANSPOSE_RHS ? K0 : blocks.tile; }

// Where the first block of a tile of rows or columns starts.
INLINE long first_block(Blocks blocks, long tile, long depth) {
  const long neighbour = blocks.interleaved ? line_length(blocks) : blocks.tile * K0;
  return tile / blocks.side_by_side * ((depth + K0 - 1) / K0) * block_step(blocks) +
         tile % blocks.side_by_side * neighbour;
}

INLINE long within_block(Blocks blocks, int outer, int k) {
  const long line = line_length(blocks) * (blocks.interleaved ? blocks.side_by_side : 1);
  return TRANSPOSE_RHS ? outer * line + k : k * line + outer;
}

// A work item copies one block. Past the matrix's edges it repeats the edge.
#define DEFINE_RESHAPE(name, type, blocks, tile_size)                                           \
  kernel void name(global type* restrict to, long to_size, global const type* from,             \
                   long from_size, STRIDES(from), long matrices, long extent, long depth) {     \
    const long tiles = (extent + tile_size - 1) / tile_size, steps = (depth + K0 - 1) / K0;     \
    FOR_EACH_ITEM(item, matrices * tiles * steps) {                                             \
      const long matrix = item / (tiles * steps), own = item - matrix * tiles * steps;          \
      const long tile = from_k == 1 ? own / steps : own % tiles;                                \
      const long step = from_k == 1 ? own % steps : own / tiles;                                \
      global type* block =                                                                      \
          to + matrix * to_size + first_block(blocks, tile, depth) + step * block_step(blocks); \
      for (int j = 0; j < K0; ++j) {                                                            \
        const long start = matrix * from_size + K_PART(from, min(step * K0 + j, depth - 1));    \
        UNROLLED for (int i = 0; i < tile_size; ++i) {                                          \
          const long outer = min(tile * tile_size + i, extent - 1);                             \
          block[within_block(blocks, i, j)] = from[start + OUTER_PART(from, outer)];            \
        }                                                                                       \
      }                                                                                         \
    }                                                                                           \
  }

#if RESHAPE_LHS
DEFINE_RESHAPE(reshape_lhs, A, LHS_BLOCKS, M0)
#endif
#if RESHAPE_RHS
DEFINE_RESHAPE(reshape_rhs, B, RHS_BLOCKS, N0)
#endif

// One step along K, from expressions for a's element `i` and for b's N0 terms.
#define STEP(a_element, b_terms)                                               \
  {                                                                            \
    const VECTOR(SUM) terms = b_terms;                                         \
    UNROLLED for (int i = 0; i < M0; ++i) {                                    \
      sums[i] = MULTIPLY_ADD((VECTOR(SUM))READ_A(&a_element), terms, sums[i]); \
    }                                                                          \
  }

#define GATHER_B(b_element) \
  SUM gathered[N0];         \
  UNROLLED for (int i = 0; i < N0; ++i) gathered[i] = READ_B(&b_element)

// `pairs` gives each product of a batch its matrices. A group is `1 << lane_bits` tiles wide.
kernel void gemm(global SUM* restrict out, global const A* all_a, long a_size, STRIDES(a),
                 global const B* all_b, long b_size, STRIDES(b), global const long* pairs, long m,
                 long n, long depth, global const float* bias, long relu, long a_flip, long a_zero,
                 long b_zero, long groups_across, long groups_down, long items, long lane_bits) {
  FOR_EACH_ITEM(item, items) {
    const int self = get_local_id(0), group_bits = 31 - clz((int)get_local_size(0));
    const long group = item >> group_bits, band = group / groups_across;
    const long product = band / groups_down;
    const long across =
        ((group - band * groups_across) << lane_bits) + (self & ((1 << lane_bits) - 1));
    const long down =
        ((band - product * groups_down) << (group_bits - lane_bits)) + (self >> lane_bits);
    const long row = down * M0, column = across * N0;
    if (row >= m || column >= n) continue;
    global const A* a = all_a + (pairs ? pairs[2 * product] * a_size : 0);
    global const B* b = all_b + (pairs ? pairs[2 * product + 1] * b_size : 0);

#if RESHAPE_LHS
    a += first_block(LHS_BLOCKS, down, depth);
    const bool is_a_direct = true;
#define A_DIRECT(j) a[step * block_step(LHS_BLOCKS) + within_block(LHS_BLOCKS, i, j)]
#define A_ANY a[k / K0 * block_step(LHS_BLOCKS) + within_block(LHS_BLOCKS, i, k % K0)]
#else
    global const A* a_rows[M0];
    UNROLLED for (int i = 0; i < M0; ++i) a_rows[i] = a + min(row + i, m - 1) * a_outer;
    const bool is_a_direct = a_k == 1;
#define A_DIRECT(j) a_rows[i][step * K0 + j]
#define A_ANY a_rows[i][k * a_k]
#endif

#if RESHAPE_RHS
    b += first_block(RHS_BLOCKS, across, depth);
    const bool is_b_direct = true;
#define B_DIRECT(i, j) b[step * block_step(RHS_BLOCKS) + within_block(RHS_BLOCKS, i, j)]
#define B_ANY b[k / K0 * block_step(RHS_BLOCKS) + within_block(RHS_BLOCKS, i, k % K0)]
#else
    const long b_start = OUTER_PART(b, column), b_last = OUTER_PART(b, column + N0 - 1);
    const bool is_b_direct =
        column + N0 <= n && b_outer == 1 && b_last - b_start == N0 - 1 && b_4_k == 4 * b_k;
#define B_DIRECT(i, j) b[b_start + (step * K0 + j) * b_k + i]
#define B_ANY b[OUTER_PART(b, min(column + i, n - 1)) + K_PART(b, k)]
#endif

    VECTOR(SUM) sums[M0];
    UNROLLED for (int i = 0; i < M0; ++i) sums[i] = 0;
    const long steps = is_a_direct && is_b_direct ? depth / K0 : 0;
    for (long step = 0; step < steps; ++step) {
      UNROLLED for (int j = 0; j < K0; ++j) {
#if TRANSPOSE_RHS
        GATHER_B(B_DIRECT(i, j));
        STEP(A_DIRECT(j), LOAD_VECTOR(0, gathered))
#else
        STEP(A_DIRECT(j), READ_B_VECTOR(&B_DIRECT(0, j)))
#endif
      }
    }
    for (long k = steps * K0; k < depth; ++k) {
      GATHER_B(B_ANY);
      STEP(A_ANY, LOAD_VECTOR(0, gathered))
    }

#ifndef INTEGERS
    if (bias) {
      float addends[N0];
      UNROLLED for (int i = 0; i < N0; ++i) addends[i] = bias[min(column + i, n - 1)];
      UNROLLED for (int i = 0; i < M0; ++i) sums[i] += LOAD_VECTOR(0, addends);
    }
    if (relu) {
      UNROLLED for (int i = 0; i < M0; ++i) sums[i] = sums[i] < 0.0f ? 0.0f : sums[i];
    }
#endif
    UNROLLED for (int i = 0; i < M0; ++i) {
      if (row + i >= m) continue;
      global SUM* to = out + (product * m + row + i) * n + column;
      if (column + N0 <= n) {
        STORE_VECTOR(sums[i], 0, to);
      } else {
        SUM lanes[N0];
        STORE_VECTOR(sums[i], 0, lanes);
        for (int lane = 0; lane < n - column; ++lane) to[lane] = lanes[lane];
      }
    }
  }
}
