#include "Runner.h"
#include "llvm/Support/FormatVariadic.h"

#include <gtest/gtest.h>

#include <random>

namespace autopar::test {
namespace {

using Words = std::array<uint32_t, 4>;

Words philox(Words counter, std::array<uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    uint64_t first = uint64_t{0xd2511f53} * counter[0], second = uint64_t{0xcd9e8d57} * counter[2];
    counter = {llvm::Hi_32(second) ^ counter[1] ^ key[0], llvm::Lo_32(second),
               llvm::Hi_32(first) ^ counter[3] ^ key[1], llvm::Lo_32(first)};
    key = {key[0] + 0x9e3779b9, key[1] + 0xbb67ae85};
  }
  return counter;
}

double toUniform(uint32_t word) { return (word >> 8) * 0x1p-24; }

double getUniform(uint64_t index, uint64_t step, uint64_t seed, uint64_t id) {
  Words counter{llvm::Lo_32(index / 4), llvm::Hi_32(index / 4), llvm::Lo_32(step), llvm::Lo_32(id)};
  return toUniform(philox(counter, {llvm::Lo_32(seed), llvm::Hi_32(seed ^ id)})[index % 4]);
}

Numbers runOp(const std::vector<int64_t> &indices, const std::vector<int64_t> &steps, int64_t seed,
              uint64_t id) {
  std::string program =
      llvm::formatv(R"(
    ap.entry @evaluate {{
      %index = ap.constant dense<[{1}]> : tensor<{0}xi64>
      %step = ap.constant dense<[{2}]> : tensor<{0}xi64>
      %u = ap.philox %index, %step {{seed = {3}, id = {4}} : tensor<{0}xi64> -> tensor<{0}xf32>
      ap.output "u", %u : tensor<{0}xf32>
    })",
                    indices.size(), llvm::make_range(indices.begin(), indices.end()),
                    llvm::make_range(steps.begin(), steps.end()), seed, id);
  return Runner(compileText(program)).evaluate({}).at("u");
}

/// The known-answer vectors of Random123.
constexpr Words fromZeros{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
constexpr Words fromOnes{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd};
constexpr Words fromPi{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1};

TEST(Philox, TheScalarStatementGivesTheKnownAnswers) {
  EXPECT_EQ(philox({0, 0, 0, 0}, {0, 0}), fromZeros);
  EXPECT_EQ(philox({~0U, ~0U, ~0U, ~0U}, {~0U, ~0U}), fromOnes);
  EXPECT_EQ(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
            fromPi);
}

// The counters of the other two answers are beyond a quarter of any 64-bit index.
TEST(Philox, TheOpGivesTheKnownAnswerForZeros) {
  Numbers expected;
  for (uint32_t word : fromZeros)
    expected.push_back(toUniform(word));
  EXPECT_EQ(runOp({0, 1, 2, 3}, {0, 0, 0, 0}, 0, 0), expected);
}

TEST(Philox, TheOpAgreesWithTheScalarStatement) {
  std::mt19937_64 random(1);
  for (int count : {1, 7, 67}) {
    uint64_t seed = random();
    uint64_t id = random() >> (count == 1 ? 32 : 1);
    std::vector<int64_t> indices, steps;
    Numbers expected;
    for (int i = 0; i < count; ++i) {
      indices.push_back(static_cast<int64_t>(random() >> (1 + i % 63)));
      steps.push_back(static_cast<int64_t>(random() >> 1));
      expected.push_back(getUniform(indices.back(), steps.back(), seed, id));
    }
    EXPECT_EQ(runOp(indices, steps, static_cast<int64_t>(seed), id), expected);
  }
}

TEST(Philox, IdsThatDifferOnlyInTheirHighWordDrawOtherNumbers) {
  EXPECT_NE(runOp({0, 1}, {0, 0}, 0, 3), runOp({0, 1}, {0, 0}, 0, 3 + (uint64_t{1} << 32)));
}

TEST(Philox, UniformDrawsByGlobalIndexAndCountsSteps) {
  const char *program = R"(
    module attributes {dist.mesh = "x=2,y=3"} {
      ap.global parameter @w : tensor<f32>
      ap.entry @train {
        %u = ap.uniform {id = 5} : tensor<5x7xf32>
        %split = dist.constrain %u "[5:x, 7:y]" : tensor<5x7xf32>
        %w = ap.read @w : tensor<f32>
        ap.output "u", %split : tensor<5x7xf32>
        ap.output "loss", %w : tensor<f32>
      }
    })";
  Runner runner(compileText(program, R"({"seed": 9, "optimizer": {"type": "sgd", "lr": 1}})"));
  for (int step = 0; step < 3; ++step) {
    Numbers expected;
    for (int index = 0; index < 35; ++index)
      expected.push_back(getUniform(index, step, 9, 5));
    EXPECT_EQ(runner.step({}).at("u"), expected);
  }
}

} // namespace
} // namespace autopar::test
