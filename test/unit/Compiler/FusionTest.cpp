#include "Runner.h"
#include "llvm/Support/FormatVariadic.h"

#include <gtest/gtest.h>

#include <numeric>

namespace autopar::test {
namespace {

/// A running sum by doubling: each round adds to every element the one 2^round before it.
std::string makeDoubling(int rounds) {
  int size = 1 << rounds;
  std::string text = llvm::formatv(R"(
    !all = tensor<{0}xf32>
    ap.global input @x : !all
    ap.entry @evaluate {{
      %x0 = ap.read @x : !all)",
                                   size);
  for (int round = 0; round < rounds; ++round)
    text += llvm::formatv(R"(
      %head{0} = ap.slice %x{0} dim 0 start 0 : !all -> tensor<{3}xf32>
      %late{0} = ap.pad %head{0} dim 0 start {2} : tensor<{3}xf32> -> !all
      %x{1} = ap.add %x{0}, %late{0} : !all)",
                          round, round + 1, 1 << round, size - (1 << round));
  return text + "\nap.output \"sums\", %x" + std::to_string(rounds) + " : !all\n}";
}

TEST(Fusion, DoesNotUnfoldShiftedDiamondsExponentially) {
  constexpr int rounds = 12;
  proto::Executable executable = compileText(makeDoubling(rounds));
  // As one expression, it would load 4,096 elements for each that it stores.
  EXPECT_LT(executable.kernels().shared_object().size(), 40'000U);

  Numbers ones(1 << rounds, 1), sums(ones.size());
  std::iota(sums.begin(), sums.end(), 1);
  EXPECT_EQ(Runner(executable).evaluate({{"x", ones}}).at("sums"), sums);
}

} // namespace
} // namespace autopar::test
