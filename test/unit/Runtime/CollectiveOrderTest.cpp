#include "TestSupport.h"
#include "autopar/Executable/LoadedExecutable.h"

namespace autopar::test {
namespace {

/// Every rank has its own program, which only communicates.
class CollectiveOrderTest : public testing::Test {
protected:
  void reset(const std::string &mesh) {
    model.Clear();
    model.set_mesh(mesh);
    for (int rank = 0; rank < Mesh::parse(mesh).getNumRanks(); ++rank) {
      proto::Program &program = *model.add_programs();
      program.add_ranks(rank);
      program.add_rank_tables();
      program.set_scratch_bytes(128);
      program.add_entries()->set_name("evaluate");
    }
  }

  void add(int rank, proto::Collective::Kind kind, const std::string &source,
           const std::string &target) {
    proto::Entry &entry = *model.mutable_programs(rank)->mutable_entries(0);
    int index = entry.instructions_size();
    proto::Instruction &start = *entry.add_instructions();
    start.set_location("line " + std::to_string(index));
    proto::Collective &collective = *start.mutable_start();
    collective.set_kind(kind);
    collective.set_dtype(proto::F32);
    collective.set_source_layout("[4] " + source);
    collective.set_target_layout("[4] " + target);
    *collective.mutable_source() = makeBuffer(proto::Buffer::SCRATCH, 0, 16);
    *collective.mutable_target() = makeBuffer(proto::Buffer::SCRATCH, 64, 16);
    entry.add_instructions()->set_wait(index);
  }

  /// Rank r sends to the next rank of the ring and receives from the one before.
  void addRing(int rank, bool sendsFirst) {
    int before = (rank + 2) % 3;
    for (int from : {sendsFirst ? rank : before, sendsFirst ? before : rank})
      add(rank, proto::Collective::EXCHANGE, "stages(" + std::to_string(from) + ")",
          "stages(" + std::to_string((from + 1) % 3) + ")");
  }

  void addSums(int rank, std::initializer_list<std::string> axes) {
    for (const std::string &axis : axes)
      add(rank, proto::Collective::ALL_REDUCE, "partial(" + axis + ")", "");
  }

  proto::Executable model;
};

// Any two ranks of the ring share one transfer, and agree about it.
TEST_F(CollectiveOrderTest, RefusesACycleOfThree) {
  reset("pp=3");
  for (int rank : {0, 1, 2})
    addRing(rank, /*sendsFirst=*/true);
  for (const char *hop : {"rank 0 waits for rank 1 at exchange", "rank 1 waits for rank 2",
                          "rank 2 waits for rank 0", "to [4] stages(0) (line 0)"})
    EXPECT_REFUSAL(LoadedExecutable(model, "a.apx"), hop);

  reset("pp=3");
  for (int rank : {0, 1, 2})
    addRing(rank, /*sendsFirst=*/rank == 0);
  EXPECT_NO_THROW(LoadedExecutable(model, "a.apx"));
}

TEST_F(CollectiveOrderTest, GoesByTheRealGroups) {
  reset("x=2,y=2");
  for (int rank : {0, 1})
    addSums(rank, {"x", "y"});
  for (int rank : {2, 3})
    addSums(rank, {"y", "x"});
  EXPECT_NO_THROW(LoadedExecutable(model, "a.apx"));

  for (int rank : {0, 3})
    addSums(rank, {"x", "y"});
  for (int rank : {1, 2})
    addSums(rank, {"y", "x"});
  EXPECT_REFUSAL(LoadedExecutable(model, "a.apx"), "rank 3 waits for rank 1 at all_reduce");
}

TEST_F(CollectiveOrderTest, NamesARankThatHasFinished) {
  reset("x=2");
  addSums(1, {"x"});
  EXPECT_REFUSAL(LoadedExecutable(model, "a.apx"), "(line 0)\n  rank 0 has finished");
}

} // namespace
} // namespace autopar::test
