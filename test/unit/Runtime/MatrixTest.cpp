// These sizes are large enough for AMX, on a processor that has it.

#include "autopar/Runtime/Device/Cpu/Matrix.h"

#include <gtest/gtest.h>
#include <limits>
#include <random>

namespace autopar::test {
namespace {

struct Stored {
  Stored(int64_t rows, int64_t columns, bool isTransposed) : elements(rows * columns) {
    matrix = isTransposed ? Matrix<float>::dense(elements.data(), columns, rows).transposed()
                          : Matrix<float>::dense(elements.data(), rows, columns);
  }

  /// Numbers with all of their `digits` in use, and of many magnitudes.
  void draw(std::mt19937 &random, int digits) {
    for (float &element : elements) {
      auto whole = static_cast<float>((random() >> (32 - digits)) | 1);
      element = std::ldexp(random() % 2 == 0 ? whole : -whole,
                           static_cast<int>(random() % 9) - 4 - digits);
    }
  }

  std::vector<float> elements;
  Matrix<float> matrix;
};

/// The exact sum of a result's terms, and of their magnitudes.
std::pair<double, double> sumTerms(const Stored &lhs, const Stored &rhs, int64_t row,
                                   int64_t column) {
  double sum = 0, magnitude = 0;
  for (int64_t i = 0; i < lhs.matrix.columns; ++i) {
    double term = double{lhs.matrix.at(row, i)} * rhs.matrix.at(i, column);
    sum += term;
    magnitude += std::abs(term);
  }
  return {sum, magnitude};
}

TEST(MatrixTest, HasTheAccuracyOfF32InEveryOrderAndAcrossBlocks) {
  std::mt19937 random(0);
  for (int transposed = 0; transposed < 8; ++transposed)
    for (auto [m, n, k, digits] :
         {std::array{131, 97, 413, 24}, std::array{65, 150, 390, 11}, std::array{49, 33, 401, 8},
          std::array{497, 515, 380, 24}, std::array{1024, 130, 140, 24}}) {
      SCOPED_TRACE(testing::PrintToString(std::tuple(transposed, m, n, k, digits)));
      Stored lhs(m, k, transposed & 1), rhs(k, n, transposed & 2), result(m, n, transposed & 4);
      lhs.draw(random, digits);
      rhs.draw(random, digits);
      std::ranges::fill(result.elements, NAN);
      multiply(lhs.matrix, rhs.matrix, result.matrix, Write::Overwrite, digits);
      multiply(lhs.matrix, rhs.matrix, result.matrix, Write::Accumulate, digits);
      for (int element = m * n - 1; element >= 0; element -= m * n / 500 | 1) {
        auto [sum, magnitude] = sumTerms(lhs, rhs, element / n, element % n);
        ASSERT_NEAR(result.matrix.at(element / n, element % n) / 2, sum, 0x1p-20 * magnitude);
      }
    }
}

TEST(MatrixTest, KeepsEveryBitOfALoneTerm) {
  constexpr int64_t side = 144;
  std::mt19937 random(0);
  Stored numbers(side, side, false), identity(side, side, false), result(side, side, false);
  numbers.draw(random, 24);
  for (int64_t i = 0; i < side; ++i)
    identity.matrix.at(i, i) = 1;
  multiply(numbers.matrix, identity.matrix, result.matrix, Write::Overwrite);
  EXPECT_EQ(result.elements, numbers.elements);
  multiply(identity.matrix, numbers.matrix, result.matrix, Write::Overwrite);
  EXPECT_EQ(result.elements, numbers.elements);
}

TEST(MatrixTest, MultipliesTheLowBitsOfBothFactors) {
  constexpr int64_t side = 144;
  std::mt19937 random(0);
  Stored numbers(side, side, false), diagonal(side, side, false), result(side, side, false);
  numbers.draw(random, 24);
  for (int64_t i = 0; i < side; ++i)
    diagonal.matrix.at(i, i) = numbers.elements[i];
  multiply(numbers.matrix, diagonal.matrix, result.matrix, Write::Overwrite);
  for (int64_t i = 0; i < side * side; ++i) {
    double exact = double{numbers.elements[i]} * numbers.elements[i % side];
    ASSERT_NEAR(result.elements[i], exact, 0x1p-22 * std::abs(exact));
  }
}

TEST(MatrixTest, TakesInfinitiesNanAndTheLargestNumber) {
  constexpr int64_t side = 144, place = 70;
  for (float special : {INFINITY, -INFINITY, NAN, std::numeric_limits<float>::max()})
    for (bool isLeft : {true, false}) {
      Stored odd(side, side, false), even(side, side, false), result(side, side, !isLeft);
      std::ranges::fill(odd.elements, 1);
      std::ranges::fill(even.elements, 0.5);
      odd.matrix.at(place, 5) = special;
      if (isLeft)
        multiply(odd.matrix, even.matrix, result.matrix, Write::Overwrite);
      else
        multiply(even.matrix, odd.matrix.transposed(),
                 Matrix<float>::dense(result.elements.data(), side, side), Write::Overwrite);
      for (int64_t row = 0; row < side; ++row)
        for (int64_t column = 0; column < side; ++column) {
          float actual = result.matrix.at(row, column);
          float expected = row == place ? special / 2 : side * 0.5F;
          ASSERT_TRUE(std::isnan(expected) ? std::isnan(actual) : actual == expected)
              << special << " gives " << actual << " at " << row << ", " << column;
        }
    }
}

} // namespace
} // namespace autopar::test
