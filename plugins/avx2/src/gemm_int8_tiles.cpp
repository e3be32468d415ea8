#include "gemm/microkernel.h"
#include "simd.h"

namespace dispatch::gemm {
namespace {

struct IntegerLanes {
  using Sum = __m256i;
  static constexpr bool kIsFloat = false, kTakesPairs = true;
  static constexpr int kVectorBytes = 32, kUnroll = 1;

  static DISPATCH_INLINE Sum zero() { return _mm256_setzero_si256(); }
  static DISPATCH_INLINE Sum splat(int32_t value) { return _mm256_set1_epi32(value); }
  static DISPATCH_INLINE Sum load(const uint8_t* source) {
    return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source));
  }
  static DISPATCH_INLINE void store(uint8_t* target, Sum sum) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(target), sum);
  }
  static DISPATCH_INLINE Sum add(Sum a, Sum b) { return _mm256_add_epi32(a, b); }
  static DISPATCH_INLINE Sum factor(const uint8_t* a, int phase) {
    return splat(read<int32_t>(a + 4 * phase));
  }
};

// vpmaddubsw saturates on whole bytes. So both sides are int16: a step multiplies the even codes
// of each group of four, then the odd ones.
struct WideningLanes : IntegerLanes {
  static constexpr int kPhases = 2;
  static constexpr Factors kFactors = Factors::kWidened;

  static DISPATCH_INLINE Sum columns(const uint8_t* b, int odd) {
    // Loading the codes again is free, and keeping them would take a register from the sums.
    const Sum codes = load(odd ? opaque(b) : b);
    return _mm256_srai_epi16(odd ? codes : _mm256_slli_epi16(codes, 8), 8);
  }
  // In assembly, since GCC would reorder the integer additions until the sums spill.
  static DISPATCH_INLINE Sum multiply_add(Sum factor, Sum columns, Sum sum) {
    Sum pairs;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sum), "=&x"(pairs)
            : "x"(factor), "x"(columns));
    return sum;
  }
  // Two multiplications and then two additions spread over Zen 3's pipes 9% better than by turns.
  static DISPATCH_INLINE void multiply_add(Sum factor, const Sum (&columns)[2], Sum (&sums)[2]) {
    Sum pairs;
    __asm__("vpmaddwd %4, %3, %2\n\tvpmaddwd %5, %3, %3\n\tvpaddd %2, %0, %0\n\tvpaddd %3, %1, %1"
            : "+x"(sums[0]), "+x"(sums[1]), "=&x"(pairs), "+&x"(factor)
            : "x"(columns[0]), "x"(columns[1]));
  }
};

// Read from memory, since the largest tiles leave no register for them.
constexpr __v16hi kOnes = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

// Two products of at most 255 * 64, or 127 * 128, fit the int16 that vpmaddubsw gives.
struct SevenBitLanes : IntegerLanes {
  static constexpr int kPhases = 1;
  static constexpr Factors kFactors = Factors::kBySevenBits;

  static DISPATCH_INLINE Sum columns(const uint8_t* b, int) { return load(b); }
  static DISPATCH_INLINE Sum multiply_add(Sum factor, Sum columns, Sum sum) {
    Sum groups;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sum), "=&x"(groups)
            : "x"(factor), "x"(columns), "m"(kOnes));
    return sum;
  }
  static DISPATCH_INLINE void multiply_add(Sum factor, const Sum (&columns)[2], Sum (&sums)[2]) {
    Sum groups;
    __asm__(
        "vpmaddubsw %4, %3, %2\n\tvpmaddubsw %5, %3, %3\n\t"
        "vpmaddwd %6, %2, %2\n\tvpmaddwd %6, %3, %3\n\t"
        "vpaddd %2, %0, %0\n\tvpaddd %3, %1, %1"
        : "+x"(sums[0]), "+x"(sums[1]), "=&x"(groups), "+&x"(factor)
        : "x"(columns[0]), "x"(columns[1]), "m"(kOnes));
  }
};

// In a matrix with scales, a lane's products over two groups fit int16. So they are added before
// they are widened, which takes three multiplications in place of four.
struct RunLanes : IntegerLanes {
  static constexpr bool kTakesPairs = false;
  static constexpr int kPhases = 1;
  static constexpr Factors kFactors = Factors::kByRuns;

  struct Groups {
    Sum first, second;
  };

  static DISPATCH_INLINE Groups factor(const uint8_t* a, int) {
    return {IntegerLanes::factor(a, 0), IntegerLanes::factor(a, 1)};
  }
  static DISPATCH_INLINE Groups columns(const uint8_t* b, int) {
    return {load(b), load(b + kPanelColumns * kInt8Group)};
  }
  static DISPATCH_INLINE Sum multiply_add(Groups factor, Groups columns, Sum sum) {
    Sum runs, later;
    __asm__(
        "vpmaddubsw %5, %3, %1\n\tvpmaddubsw %6, %4, %2\n\tvpaddw %2, %1, %1\n\t"
        "vpmaddwd %7, %1, %1\n\tvpaddd %1, %0, %0"
        : "+x"(sum), "=&x"(runs), "=&x"(later)
        : "x"(factor.first), "x"(factor.second), "x"(columns.first), "x"(columns.second),
          "m"(kOnes));
    return sum;
  }
};

}  // namespace

const TileSet& int8_tiles(bool) { return kTileSet<WideningLanes>; }
const TileSet& seven_bit_tiles() { return kTileSet<SevenBitLanes>; }
const TileSet& tiles_by_runs() { return kTileSet<RunLanes>; }

}  // namespace dispatch::gemm
