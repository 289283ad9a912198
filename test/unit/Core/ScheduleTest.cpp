#include "autopar/Pipeline/Simulator.h"

#include "Pipelines.h"
#include "Support.h"

#include <map>

namespace autopar {
namespace {

using enum ScheduleKind;
using testing::Each;
using testing::Le;

Simulation run(const PipelineShape &shape, int microBatches, const std::vector<ChunkCost> &costs) {
  return simulate(makeSchedule(shape, microBatches, costs), costs);
}

/// Expects each stage to idle for `idle` if each chunk costs `cost`, and returns the peaks.
std::vector<int> expectIdle(const PipelineShape &shape, int m, ChunkCost cost, double idle) {
  Simulation result = run(shape, m, std::vector(shape.getNumChunks(), cost));
  double work = m * shape.chunksPerStage * (cost.forward + cost.backward + cost.weights);
  EXPECT_NEAR(result.totalTime, work + idle, 1e-9) << shape << ", m = " << m;
  EXPECT_NEAR(result.bubbleFraction, idle / (work + idle), 1e-9) << shape << ", m = " << m;
  return result.peakInFlight;
}

constexpr ChunkCost typical = {1, 1.2, 0.85};

TEST(Schedule, GPipeAnd1F1BIdleAlikeAndDifferInMemory) {
  for (int p = 1; p <= 6; ++p)
    for (int m = 1; m <= 14; ++m) {
      EXPECT_THAT(expectIdle({GPipe, p}, m, typical, (p - 1) * 3.05), Each(m));
      std::vector<int> peaks = expectIdle({OneForwardOneBackward, p}, m, typical, (p - 1) * 3.05);
      for (int stage = 0; stage < p; ++stage)
        EXPECT_EQ(peaks[stage], std::min(p - stage, m));
    }
}

TEST(Schedule, InterleavingIdlesForAChunkInsteadOfAStage) {
  for (int p = 1; p <= 6; ++p)
    for (int v = 2; v <= 4; ++v)
      for (int m = p; m <= 4 * p; ++m) {
        std::vector<int> peaks = expectIdle({Interleaved, p, v}, m, typical, (p - 1) * 3.05);
        int rounds = m / p, longest = (m + rounds - 1) / rounds;
        int peak = m % p == 0 ? p * v + p - 1 : (v - 1) * longest + 2 * p - 1;
        EXPECT_EQ(std::ranges::max(peaks), std::min(peak, m * v));
      }
}

TEST(Schedule, ZbH1FillsGapsWithWeightsTasks) {
  for (int p = 1; p <= 8; ++p)
    for (int m = p; m <= 3 * p; ++m) {
      EXPECT_EQ(std::ranges::max(expectIdle({ZbH1, p}, m, {}, p - 1)), p);
      EXPECT_EQ(std::ranges::max(expectIdle({ZbH1, p}, m, typical, (p - 1) * 1.35)), p);
    }
}

// A step is run alone, so a stage must still wait for its first task. Steps that follow each other
// without a barrier would overlap in that time.
TEST(Schedule, ZbVHasNoGapBetweenTheTasksOfAStage) {
  for (int p = 1; p <= 8; ++p)
    for (int m = 2 * p - 1; m <= 4 * p; ++m) {
      EXPECT_EQ(std::ranges::max(expectIdle({ZbV, p, 2}, m, {}, p - 1)), 2 * p);
      for (const auto &spans : run({ZbV, p, 2}, m, std::vector<ChunkCost>(2 * p)).spans)
        EXPECT_EQ(spans.back().end - spans.front().begin, 6 * m);
    }
}

TEST(Schedule, Beats1F1BOnUnevenChunks) {
  for (auto [p, m] : {std::pair(2, 4), {4, 8}, {4, 16}, {8, 16}})
    for (ChunkCost layer : {ChunkCost(), typical})
      for (bool isFirstFrozen : {false, true}) {
        auto getTime = [&](const PipelineShape &shape) {
          auto scale = [&](double layers) {
            return ChunkCost{layer.forward * layers, layer.backward * layers,
                             layer.weights * layers};
          };
          double layers = 4.0 / shape.chunksPerStage;
          std::vector costs(shape.getNumChunks(), scale(layers));
          costs.back() = scale(layers + 0.4);
          if (isFirstFrozen)
            costs.front().backward = costs.front().weights = 0;
          Simulation result = run(shape, m, costs);
          return std::pair(result.totalTime, result.bubbleFraction);
        };
        auto [plainTime, plainBubble] = getTime({OneForwardOneBackward, p});
        for (PipelineShape shape : {PipelineShape{Interleaved, p, 2}, {ZbH1, p}, {ZbV, p, 2}}) {
          auto [time, bubble] = getTime(shape);
          SCOPED_TRACE(testing::Message() << shape << ", m = " << m);
          // With two chunks on a stage only half as much is frozen, so there is more to do.
          if (!isFirstFrozen)
            EXPECT_LT(bubble, 0.85 * plainBubble);
          else if (shape.chunksPerStage == 1)
            EXPECT_LE(time, plainTime + 1e-9);
          else
            EXPECT_LT(bubble, plainBubble);
        }
      }
}

/// Expects each chunk on its stage with `kinds` kinds of tasks, each in ascending order.
void expectComplete(const Schedule &schedule, const PipelineShape &shape, int m, int kinds) {
  std::map<std::pair<TaskKind, int>, int> counts;
  for (int stage = 0; stage < shape.stages; ++stage)
    for (const Task &task : schedule.at(stage)) {
      ASSERT_EQ(shape.getStage(task.chunk), stage);
      ASSERT_EQ(task.microBatch, (counts[{task.kind, task.chunk}]++));
    }
  EXPECT_EQ(std::ssize(counts), kinds * shape.getNumChunks());
  EXPECT_THAT(counts, Each(testing::Pair(testing::_, m)));
}

TEST(Schedule, RunsEveryTaskWithinItsMemoryAtAnyCosts) {
  std::mt19937 random(1);
  for (int p = 1; p <= 7; ++p)
    for (const PipelineShape &shape : getShapes(p))
      for (int m = 1; m <= 3 * p + 2; ++m) {
        SCOPED_TRACE(testing::Message() << shape << ", m = " << m);
        std::vector<ChunkCost> costs = drawCosts(shape.getNumChunks(), random);
        Schedule schedule = makeSchedule(shape, m, costs);
        expectComplete(schedule, shape, m, shape.hasWeightsTasks() ? 3 : 2);
        int limit = shape.hasWeightsTasks() ? shape.getNumChunks() : m * shape.chunksPerStage;
        EXPECT_THAT(simulate(schedule, costs).peakInFlight, Each(Le(limit)));

        Schedule forward = makeForwardSchedule(shape, m);
        expectComplete(forward, shape, m, 1);
        EXPECT_THAT(simulate(forward, costs).peakInFlight, Each(1));
      }
}

TEST(Schedule, ForwardAloneOnlyFillsAndDrains) {
  for (int p = 1; p <= 6; ++p)
    for (const PipelineShape &shape : getShapes(p))
      for (int m = p; m <= 3 * p; ++m) {
        std::vector<ChunkCost> costs(shape.getNumChunks());
        EXPECT_LE(simulate(makeForwardSchedule(shape, m), costs).totalTime,
                  m * shape.chunksPerStage + (shape.kind == ZbV ? 2 : 1) * (p - 1))
            << shape << ", m = " << m;
      }
}

TEST(Schedule, RefusesWhatItCannotSchedule) {
  std::vector<ChunkCost> two(2), negative = {{}, {1, -1, 1}};
  EXPECT_THAT([&] { makeSchedule({GPipe, 2}, 0, two); }, refuses("one micro-batch"));
  EXPECT_THAT([&] { makeSchedule({GPipe, 3}, 1, two); }, refuses("3 chunks, but 2 costs"));
  EXPECT_THAT([&] { makeSchedule({ZbV, 2}, 1, two); }, refuses("'zb-v' needs two chunks"));
  EXPECT_THAT([&] { makeSchedule({ZbH1, 2}, 1, negative); }, refuses("costs of chunk 1"));
}

TEST(Simulator, TimesTasksAndGivesBackwardTheWeightsOfAChunkThatHasNone) {
  std::vector<ChunkCost> costs = {{1, 2, 4}, {8, 16, 32}};
  Simulation result = simulate(parseSchedule({"F0.0 B0.0", "F1.0 B1.0 W1.0"}), costs);
  EXPECT_EQ(result.spans[0][1].begin, 25);
  EXPECT_EQ(result.spans[0][1].end, 31);
  EXPECT_EQ(result.totalTime, 57);
  EXPECT_DOUBLE_EQ(result.bubbleFraction, 1 - 63.0 / 114);
  EXPECT_EQ(simulate(parseSchedule({"F0.0 B0.0"}), {{{0, 0, 0}}}).bubbleFraction, 0);
}

TEST(Simulator, NamesWhatIsWrongWithATable) {
  auto of = [](std::string_view first, std::string_view second) {
    return [=] { simulate(parseSchedule({first, second}), std::vector<ChunkCost>(2)); };
  };
  EXPECT_THAT(of("F0.0", "F1.0 B1.0"), refuses("lacks task B0.0"));
  EXPECT_THAT(of("F0.0 F0.1", "F1.1"), refuses("lacks task F1.0"));
  EXPECT_THAT(of("F0.0 B0.0 F0.1 B0.1 W0.1", "F1.0 B1.0 F1.1 B1.1"), refuses("lacks task W0.0"));
  EXPECT_THAT(of("F0.0 F0.0", "F1.0"), refuses("has task F0.0 twice"));
  EXPECT_THAT(of("F0.0", "F2.0"), refuses("F2.0 is outside the 2 chunks"));
  EXPECT_THAT(of("F0.0", "F1.2000000000"), refuses("outside the schedule's micro-batches"));
  EXPECT_THAT(of("F0.0", "F1.0 B1.0 B0.0"), refuses("B0.0 is on stage 1, but its chunk"));
  EXPECT_THAT(of("F0.0 B0.0 F0.1 B0.1", "F1.0 F1.1 B1.0 B1.1"),
              refuses("would deadlock:\n  stage 0 waits for stage 1 at B0.0, which needs B1.0\n"
                      "  stage 1 waits for stage 0 at F1.1, which needs F0.1"));
  EXPECT_THAT(of("F0.0 B0.0", "F1.0 W1.0 B1.0"),
              refuses("would deadlock:\n  stage 1 waits for stage 1 at W1.0, which needs B1.0"));
}

} // namespace
} // namespace autopar
