#ifndef AUTOPAR_RUNTIME_DEVICE_CPU_SOFTMAX_H
#define AUTOPAR_RUNTIME_DEVICE_CPU_SOFTMAX_H

#include "autopar/Runtime/Device/Cpu/Matrix.h"
#include "autopar/Runtime/Device/Cpu/StripMask.h"

#include <algorithm>
#include <limits>

// The elementwise parts of attention, on the scores of one strip of queries and one run of keys.
// F is float or double, and every matrix of F has contiguous rows.

namespace autopar {

template <typename F>
constexpr F infinity = std::numeric_limits<F>::infinity();

/// target += source. Either may have strides of 0, which broadcast a source and sum into a target.
template <typename From, typename F>
void addInto(const Matrix<From> &source, const Matrix<F> &target) {
  vectorize([=] {
    for (int64_t row = 0; row < target.rows; ++row)
      for (int64_t column = 0; column < target.columns; ++column)
        target.at(row, column) += static_cast<F>(source.at(row, column));
  });
}

/// Replaces the elements in `columns` whose mask byte lacks `bit`.
template <typename F>
void fillWhereUnset(const Matrix<F> &values, const StripMask &mask, const KeyRun &run,
                    Interval columns, uint8_t bit, F replacement) {
  vectorize([=, &mask] {
    for (int64_t row = 0; row < values.rows; ++row) {
      F *value = values.getRow(row);
      const uint8_t *bytes = mask.getBytes(row, run);
#pragma omp simd simdlen(16)
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        // Two locals, or the choice is made between addresses and becomes a gather.
        F present = value[column];
        F absent = replacement;
        value[column] = (bytes[column] & bit) != 0 ? present : absent;
      }
    }
  });
}

/// Compares integers that are ordered as the floats are, because a floating-point maximum
/// vectorises only if NaN is ruled out.
template <typename F>
[[gnu::always_inline]] inline F findMaximum(const F *values, int64_t count, F initial) {
  using Bits = std::conditional_t<sizeof(F) == sizeof(int32_t), int32_t, int64_t>;
  auto order = [](Bits bits) { return bits < 0 ? bits ^ std::numeric_limits<Bits>::max() : bits; };
  Bits maximum = order(std::bit_cast<Bits>(initial));
#pragma omp simd simdlen(16) reduction(max : maximum)
  for (int64_t i = 0; i < count; ++i)
    maximum = std::max(maximum, order(std::bit_cast<Bits>(values[i])));
  return std::bit_cast<F>(order(maximum));
}

/// One step of the online softmax. For each row, over the runs so far, `maxima` is the largest
/// score, `sums` is the sum of e^(score - maximum), and `outputs` is weighted by those terms.
/// Brings all three to the new maxima, adds this run to `sums`, and turns its scores into its
/// terms.
template <typename F>
void accumulateSoftmax(const Matrix<F> &scores, F *maxima, F *sums, const Matrix<F> &outputs) {
  vectorize([=] {
    for (int64_t row = 0; row < scores.rows; ++row) {
      F *score = scores.getRow(row);
      F maximum = findMaximum(score, scores.columns, maxima[row]);
      F origin = maximum == -infinity<F> ? 0 : maximum;
      F sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t column = 0; column < scores.columns; ++column) {
        score[column] = exponential(score[column] - origin);
        sum += score[column];
      }
      if (sums[row] != 0 && maximum != maxima[row]) {
        F correction = exponential(maxima[row] - origin);
        sums[row] *= correction;
        F *output = outputs.getRow(row);
        for (int64_t column = 0; column < outputs.columns; ++column)
          output[column] *= correction;
      }
      sums[row] += sum;
      maxima[row] = maximum;
    }
  });
}

/// Turns `scores` into probabilities, and `gradients` from those of the probabilities into those of
/// the scores. `expected` is each row's sum, over all keys, of probability times gradient.
template <typename F>
void differentiateSoftmax(const Matrix<F> &scores, const Matrix<F> &gradients, const F *logSumExp,
                          const F *expected) {
  vectorize([=] {
    for (int64_t row = 0; row < scores.rows; ++row) {
      F *score = scores.getRow(row);
      F *gradient = gradients.getRow(row);
      if (logSumExp[row] == -infinity<F>) {
        std::fill_n(score, scores.columns, 0);
        std::fill_n(gradient, scores.columns, 0);
        continue;
      }
      F origin = logSumExp[row];
      F mean = expected[row];
#pragma omp simd
      for (int64_t column = 0; column < scores.columns; ++column) {
        F probability = exponential(score[column] - origin);
        score[column] = probability;
        gradient[column] = probability * (gradient[column] - mean);
      }
    }
  });
}

/// results[row] = the dot product of that row of `lhs` and of `rhs`.
template <typename T>
void dotRows(const Matrix<T> &lhs, const Matrix<T> &rhs, Wide<T> *results) {
  vectorize([=] {
    for (int64_t row = 0; row < lhs.rows; ++row) {
      const T *left = lhs.getRow(row);
      const T *right = rhs.getRow(row);
      Wide<T> sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t column = 0; column < lhs.columns; ++column)
        sum += static_cast<Wide<T>>(left[column]) * static_cast<Wide<T>>(right[column]);
      results[row] = sum;
    }
  });
}

} // namespace autopar

#endif // AUTOPAR_RUNTIME_DEVICE_CPU_SOFTMAX_H
