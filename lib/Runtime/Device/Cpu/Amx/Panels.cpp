#ifdef __x86_64__

#include "Panels.h"

#include <immintrin.h>

// NOLINTBEGIN(portability-simd-intrinsics)
namespace autopar::amx {
namespace {

/// 16 x 16 numbers with contiguous rows.
struct Square {
  const float *data;
  int64_t stride;
};

/// Transposes in four rounds. Each exchanges a bit of the row's number with one of the column's.
AUTOPAR_AMX [[gnu::always_inline]] inline void transpose(__m512 (&rows)[tileSide]) {
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
#pragma GCC unroll 4
  for (int bit = 1; bit < tileSide; bit *= 2) {
    __mmask16 isUpper = _mm512_test_epi32_mask(lanes, _mm512_set1_epi32(bit));
    __m512i lower = _mm512_mask_add_epi32(lanes, isUpper, lanes, _mm512_set1_epi32(16 - bit));
    __m512i upper = _mm512_add_epi32(lower, _mm512_set1_epi32(bit));
#pragma GCC unroll 16
    for (int row = 0; row < tileSide; ++row)
      if ((row & bit) == 0) {
        __m512 first = rows[row], second = rows[row + bit];
        rows[row] = _mm512_permutex2var_ps(first, lower, second);
        rows[row + bit] = _mm512_permutex2var_ps(first, upper, second);
      }
  }
}

/// The square at a place in a matrix: where it lies if it is full and by rows, or else a copy.
AUTOPAR_AMX [[gnu::always_inline]] inline Square getSquare(Matrix<float> matrix, int64_t top,
                                                           int64_t left, Tile &spare) {
  bool isByRows = matrix.columnStride == 1;
  if (!isByRows) {
    matrix = matrix.transposed();
    std::swap(top, left);
  }
  int64_t height = matrix.rows - top, width = std::clamp<int64_t>(matrix.columns - left, 0, 16);
  if (isByRows && height >= tileSide && width == tileSide)
    return {&matrix.at(top, left), matrix.rowStride};
  auto inside = static_cast<__mmask16>((1 << width) - 1);
  __m512 rows[tileSide];
#pragma GCC unroll 16
  for (int row = 0; row < tileSide; ++row)
    rows[row] = row < height ? _mm512_maskz_loadu_ps(inside, matrix.getRow(top + row) + left)
                             : _mm512_setzero_ps();
  if (!isByRows)
    transpose(rows);
  auto *copy = reinterpret_cast<float *>(spare.words.data());
#pragma GCC unroll 16
  for (int row = 0; row < tileSide; ++row)
    _mm512_store_ps(copy + row * tileSide, rows[row]);
  return {copy, tileSide};
}

/// Returns the bits of the nearest bf16 numbers, and leaves in `rest` what they miss.
AUTOPAR_AMX [[gnu::always_inline]] inline __m512i takePart(__m512 &rest) {
  __m512i part = _mm512_add_epi32(_mm512_castps_si512(rest), _mm512_set1_epi32(0x8000));
  part = _mm512_and_si512(part, _mm512_set1_epi32(~0xffff));
  rest = _mm512_sub_ps(rest, _mm512_castsi512_ps(part));
  return part;
}

/// Writes a tile for each part. A word pairs a term with the one 16 later, since any order will do
/// that both operands share. Returns the lanes that had a number without parts.
template <int Parts>
AUTOPAR_AMX [[gnu::always_inline]] inline __mmask16 split(Square early, Square late, Tile *tiles) {
  __mmask16 unsplit = 0;
#pragma GCC unroll 4
  for (int row = 0; row < tileSide; ++row) {
    __m512 low = _mm512_loadu_ps(early.data + row * early.stride);
    __m512 high = _mm512_loadu_ps(late.data + row * late.stride);
#pragma GCC unroll 3
    for (int64_t part = 0; part < Parts; ++part) {
      bool isLast = part + 1 == Parts;
      __m512i lowBits = isLast ? _mm512_castps_si512(low) : takePart(low);
      __m512i highBits =
          isLast ? _mm512_and_si512(_mm512_castps_si512(high), _mm512_set1_epi32(~0xffff))
                 : takePart(high);
      _mm512_store_si512(&tiles[2 * part].words[row * tileSide],
                         _mm512_or_si512(highBits, _mm512_srli_epi32(lowBits, 16)));
    }
    if (Parts > 1)
      unsplit |= _mm512_cmp_ps_mask(low, high, _CMP_UNORD_Q);
  }
  return unsplit;
}

/// The rows of a left tile are the operand's, and those of a right tile are terms.
template <int Parts>
AUTOPAR_AMX [[gnu::always_inline]] inline bool packStep(const Operand &operand, int64_t row,
                                                        int64_t term, Tile *tiles) {
  Matrix<float> matrix = operand.isLeft ? operand.matrix : operand.matrix.transposed();
  __mmask16 unsplit = 0;
  for (int half = 0; half < 2; ++half, row += tileSide) {
    std::array<Tile, 2> spares;
    std::array<Square, 2> squares;
    for (int64_t i = 0, first = term; i < 2; ++i, first += tileSide)
      squares[i] =
          getSquare(matrix, operand.isLeft ? row : first, operand.isLeft ? first : row, spares[i]);
    unsplit |= split<Parts>(squares[0], squares[1], tiles + half);
  }
  return unsplit == 0;
}

} // namespace

template <int Parts>
AUTOPAR_AMX bool pack(const Operand &operand, Tile *panels) {
  int64_t count = countPanels(operand.matrix.rows), steps = countPanels(operand.matrix.columns);
  bool followsTerms = operand.matrix.columnStride == 1, isExact = true;
  // The source is read in the order of its addresses.
  for (int64_t outer = 0; outer < (followsTerms ? count : steps); ++outer)
    for (int64_t inner = 0; inner < (followsTerms ? steps : count); ++inner) {
      int64_t panel = followsTerms ? outer : inner, step = followsTerms ? inner : outer;
      isExact &= packStep<Parts>(operand, panel * panelSide, step * panelSide,
                                 panels + (panel * steps + step) * 2 * Parts);
    }
  return isExact;
}

template bool pack<1>(const Operand &, Tile *);
template bool pack<2>(const Operand &, Tile *);
template bool pack<3>(const Operand &, Tile *);

} // namespace autopar::amx
// NOLINTEND(portability-simd-intrinsics)

#endif
