#include "autopar/Pipeline/Actions.h"

#include "Pipelines.h"
#include "Support.h"

#include <map>
#include <utility>

namespace autopar {
namespace {

using enum Action::Kind;
using enum TaskKind;
using Lists = std::vector<std::vector<Action>>;

/// Whether all stages finish if each send and receive blocks until the other side stands at it.
bool finishWhenBlocking(const Lists &lists) {
  std::vector<size_t> positions(lists.size());
  auto peek = [&](size_t stage) {
    return positions[stage] < lists[stage].size() ? &lists[stage][positions[stage]] : nullptr;
  };
  for (bool moved = true; std::exchange(moved, false);)
    for (size_t stage = 0; stage < lists.size(); ++stage) {
      const Action *action = peek(stage);
      if (action == nullptr || action->kind == Receive)
        continue;
      if (action->kind != Send) {
        ++positions[stage];
        moved = true;
        continue;
      }
      for (size_t peer = 0; peer < lists.size(); ++peer)
        if (peek(peer) && *peek(peer) == Action{Receive, action->task, action->link}) {
          ++positions[stage];
          ++positions[peer];
          moved = true;
        }
    }
  for (size_t stage = 0; stage < lists.size(); ++stage)
    if (peek(stage))
      return false;
  return true;
}

/// Expects the schedule's tasks, each value on its way from its producer to its consumer, and no
/// more.
void expectDelivery(const Lists &lists, const Schedule &schedule, const PipelineShape &shape, int m,
                    std::span<const Link> links) {
  std::vector<std::map<Action, size_t>> positions(lists.size());
  size_t unexplained = 0;
  for (size_t stage = 0; stage < lists.size(); ++stage) {
    std::vector<Task> tasks;
    for (size_t i = 0; i < lists[stage].size(); ++i) {
      positions[stage][lists[stage][i]] = i;
      if (lists[stage][i].kind == Run)
        tasks.push_back(lists[stage][i].task);
    }
    ASSERT_TRUE(tasks == schedule[stage]);
    unexplained += lists[stage].size() - tasks.size();
  }
  auto expectOrder = [&](int stage, std::vector<Action> actions) {
    for (size_t i = 1; i < actions.size(); ++i)
      EXPECT_LT(positions[stage].at(actions[i - 1]), positions[stage].at(actions[i]));
    unexplained -= actions.size() - std::ranges::count(actions, Run, &Action::kind);
  };
  for (int link = 0; link < std::ssize(links); ++link)
    for (int microBatch = 0; microBatch < m; ++microBatch) {
      auto [from, to] = links[link];
      from.microBatch = to.microBatch = microBatch;
      auto get = [&](Action::Kind kind) { return Action{kind, {.microBatch = microBatch}, link}; };
      int sender = shape.getStage(from.chunk), receiver = shape.getStage(to.chunk);
      if (sender == receiver) {
        expectOrder(sender, {{Run, from}, get(Copy), {Run, to}});
        continue;
      }
      expectOrder(sender, {{Run, from}, get(Send), get(Wait)});
      expectOrder(receiver, {get(Receive), get(Wait), {Run, to}});
      for (size_t i = positions[receiver][get(Wait)]; i < positions[receiver][{Run, to}]; ++i)
        EXPECT_EQ(lists[receiver][i].kind, Wait);
    }
  EXPECT_EQ(unexplained, 0u);
}

/// Most links between neighbouring tasks, and a few that skip.
std::vector<Link> drawLinks(int numChunks, bool hasBackward, std::mt19937 &random) {
  int length = numChunks * (hasBackward ? 2 : 1);
  auto getTask = [&](int i) {
    return i < numChunks ? Task{Forward, i} : Task{Backward, 2 * numChunks - 1 - i};
  };
  std::vector<Link> links;
  for (int from = 0; from < length; ++from)
    for (int to = from + 1; to < length; ++to)
      if (to == from + 1 ? random() % 8 != 0 : random() % (2 * length) == 0)
        links.push_back({getTask(from), getTask(to)});
  std::ranges::shuffle(links, random);
  return links;
}

TEST(Actions, DeliverEveryValueAndFinishEvenIfEverySendBlocks) {
  std::mt19937 random(1);
  for (int p = 2; p <= 4; ++p)
    for (const PipelineShape &shape : getShapes(p))
      for (int m = 1; m <= 9; ++m)
        for (int trial = 0; trial < 8; ++trial) {
          SCOPED_TRACE(testing::Message() << shape << ", m = " << m << ", trial " << trial);
          std::vector<ChunkCost> costs = drawCosts(shape.getNumChunks(), random);
          if (trial < 2)
            std::ranges::fill(costs, trial == 0 ? ChunkCost{0, 0, 0} : ChunkCost());
          bool trains = trial < 7;
          Schedule schedule =
              trains ? makeSchedule(shape, m, costs) : makeForwardSchedule(shape, m);
          std::vector<Link> links = drawLinks(shape.getNumChunks(), trains, random);
          Lists lists = planActions(schedule, costs, links);
          ASSERT_TRUE(finishWhenBlocking(lists));
          expectDelivery(lists, schedule, shape, m, links);
        }
}

TEST(Actions, WouldNotFinishIfEachSendFollowedItsTaskAndEachReceivePrecededIt) {
  EXPECT_FALSE(finishWhenBlocking({parseActions("F0.0 send0.0 F0.1 send0.1 recv1.0 B0.0"),
                                   parseActions("recv0.0 F1.0 B1.0 send1.0 recv0.1 F1.1")}));
}

TEST(Actions, StartEarlyAndWaitLate) {
  std::vector<ChunkCost> costs(2);
  std::vector<Link> links = {{{Forward, 0}, {Forward, 1}}, {{Backward, 1}, {Backward, 0}}};
  Lists lists = planActions(makeSchedule({.stages = 2}, 3, costs), costs, links);
  EXPECT_EQ(printActions(lists[0]), "F0.0 send0.0 F0.1 send0.1 recv1.0 wait0.0 wait1.0 B0.0 "
                                    "wait0.1 F0.2 recv1.1 send0.2 wait1.1 B0.1 "
                                    "recv1.2 wait0.2 wait1.2 B0.2");
  EXPECT_EQ(printActions(lists[1]), "recv0.0 wait0.0 F1.0 recv0.1 B1.0 send1.0 wait0.1 F1.1 B1.1 "
                                    "send1.1 recv0.2 wait1.0 wait0.2 F1.2 B1.2 "
                                    "send1.2 wait1.1 wait1.2");
}

TEST(Actions, RefuseALinkThatLeadsNowhere) {
  auto plan = [](Link link, std::string_view tasks) {
    return [=] { planActions(parseSchedule({tasks}), std::vector<ChunkCost>(2), {&link, 1}); };
  };
  std::string_view all = "F0.0 F1.0 B1.0 B0.0";
  EXPECT_THAT(plan({{Backward, 0}, {Backward, 1}}, all), refuses("must lead to a later task"));
  EXPECT_THAT(plan({{Forward, 0}, {Forward, 2}}, all), refuses("that the schedule has"));
  EXPECT_THAT(plan({{Forward, 0}, {Weights, 1}}, all), refuses("Forward or Backward"));
  EXPECT_THAT(plan({{Forward, 0}, {Backward, 1}}, "F0.0 F1.0"), refuses("from F0.0 to B1.0"));
}

TEST(Actions, ReadWhatTheyPrint) {
  std::string text = "F0.3 send1.3 recv2.0 wait2.0 B10.0 W1.12 copy4.1";
  EXPECT_EQ(printActions(parseActions(" " + text + "\n")), text);
  EXPECT_TRUE(parseActions("send1.3") == (std::vector<Action>{{Send, {.microBatch = 3}, 1}}));
  EXPECT_TRUE(parseActions("").empty());
  for (std::string word :
       {"F0", "F.1", "F0.", "0.1", "FB0.1", "F0.-1", "send1.2x", "F9999999999.0"})
    EXPECT_THAT([&] { parseActions(word); }, refuses("'" + word + "' is no action"));
}

} // namespace
} // namespace autopar
