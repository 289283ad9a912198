// What the NCCL transport plans, run on the host.

#include "../Core/RandomLayouts.h"
#include "../Runtime/TransportSupport.h"
#include "Runtime/Collectives/Nccl/Lowering.h"
#include "autopar/Executable/Staging.h"

#include <cstring>

namespace autopar::nccl {
namespace {

using proto::Collective;
using Bytes = std::vector<std::byte>;

LoweredCollective lowerFor(const Collective &collective, const char *mesh, int rank) {
  return lowerCollective(resolveCollective(collective, Mesh::parse(mesh), rank));
}

void copy(std::span<const Box> boxes, const Bytes &source, Bytes &target) {
  for (const Box &box : boxes) {
    for (const Box::Side &side : {box.source, box.target}) {
      ASSERT_TRUE(box.height == 1 || side.pitch >= box.width);
      ASSERT_TRUE(box.depth == 1 || (side.slicePitch % side.pitch == 0 &&
                                     side.slicePitch >= box.height * side.pitch));
    }
    for (int64_t z = 0; z < box.depth; ++z)
      for (int64_t y = 0; y < box.height; ++y)
        for (int64_t x = 0; x < box.width; ++x)
          target.at(box.target.offset + z * box.target.slicePitch + y * box.target.pitch + x) =
              source.at(box.source.offset + z * box.source.slicePitch + y * box.source.pitch + x);
  }
}

struct Rank {
  LoweredCollective lowered;
  Bytes source, staging, target;

  Bytes &getInput() { return staging.empty() ? source : staging; }
  Bytes &getOutput() { return staging.empty() ? target : staging; }
};

/// NCCL's part. Reductions are of i32.
void communicate(std::vector<Rank> &ranks) {
  std::vector<Rank> before = ranks;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    Rank &own = ranks[rank];
    const std::vector<int> &group = own.lowered.group;
    auto position = static_cast<int>(std::ranges::find(group, rank) - group.begin());
    for (int member : group) {
      ASSERT_EQ(before[member].lowered.group, group);
      ASSERT_TRUE(before[member].lowered.operation == own.lowered.operation);
    }
    for (const Message &message : own.lowered.receives) {
      Rank &peer = before[group.at(message.peer)];
      auto send = std::ranges::find(peer.lowered.sends, position, &Message::peer);
      ASSERT_TRUE(send != peer.lowered.sends.end() && send->bytes == message.bytes);
      copy({{{{send->offset}, {message.offset}, message.bytes}}},
           send->isStaged ? peer.staging : peer.source,
           message.isStaged ? own.staging : own.target);
    }
    if (!own.lowered.operation)
      continue;
    auto [kind, dtype, reduction, count, repeats] = *own.lowered.operation;
    int64_t isStaged = own.staging.empty() ? 0 : 1;
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
      int64_t piece = repeat * count, stretch = piece * std::ssize(group);
      for (int64_t i = 0; kind == StepKind::AllGather && i < std::ssize(group); ++i)
        copy({{{{piece + isStaged * i * count}, {stretch + i * count}, count}}},
             before[group[i]].getInput(), own.getOutput());
      int64_t first = stretch + (kind == StepKind::ReduceScatter ? position * count : 0);
      for (int64_t i = 0; kind != StepKind::AllGather && i < count; ++i) {
        std::vector<int32_t> partials(group.size());
        for (size_t j = 0; j < group.size(); ++j)
          std::memcpy(&partials[j], &before[group[j]].getInput().at((first + i) * 4 + 3) - 3, 4);
        int32_t result = reduction == Reduction::Max ? std::ranges::max(partials)
                         : reduction == Reduction::Min
                             ? std::ranges::min(partials)
                             : static_cast<int32_t>(
                                   std::accumulate(partials.begin(), partials.end(), int64_t{0}));
        std::memcpy(&own.getOutput().at((piece + isStaged * first + i) * 4 + 3) - 3, &result, 4);
      }
    }
  }
}

void compareWithThreads(const Collective &collective, const Mesh &mesh, int64_t width) {
  std::vector<Rank> ranks(mesh.getNumRanks());
  std::vector<Bytes> expected;
  std::mt19937 random;
  for (int rank = 0; rank < mesh.getNumRanks(); ++rank) {
    ResolvedCollective resolved = resolveCollective(collective, mesh, rank);
    auto &[lowered, source, staging, target] = ranks[rank];
    lowered = lowerCollective(resolved);
    ASSERT_LE(lowered.stagingBytes, getStagingBytes(collective, mesh));
    source.resize(resolved.source.getNumElements() * width);
    std::ranges::generate(source, [&] { return static_cast<std::byte>(random()); });
    staging.assign(lowered.stagingBytes, lowered.clearsStaging ? std::byte{0} : std::byte{0xff});
    target = expected.emplace_back(resolved.target.getNumElements() * width);
    copy(lowered.keeps, source, target);
    copy(lowered.packs, source, staging);
  }
  communicate(ranks);

  ThreadRanks threads(mesh);
  threads.run([&](int rank) {
    Request &request = threads.prepare(rank, collective);
    request.start(ranks[rank].source.data(), expected[rank].data());
    request.wait();
  });
  for (int rank = 0; rank < mesh.getNumRanks(); ++rank) {
    copy(ranks[rank].lowered.unpacks, ranks[rank].staging, ranks[rank].target);
    ASSERT_TRUE(ranks[rank].target == expected[rank]) << "rank " << rank;
  }
}

TEST(NcclLowering, RandomStepsGiveWhatThreadsGiveWithinThePlannedStaging) {
  for (int seed = 0; seed < getCaseCount(500) && !HasFailure(); ++seed) {
    RandomLayouts random(seed, 16);
    const Mesh &mesh = random.mesh;
    Shape shape = random.drawShape();
    Layout source = random.drawAny(shape).canonical(), target = random.drawAny(shape).canonical();
    for (const Step &step : planRedistribution(source, target, mesh)) {
      std::string name(getName(step.kind));
      std::ranges::transform(name, name.begin(), toupper);
      Collective::Kind kind = Collective::KIND_UNSPECIFIED;
      if (!Collective::Kind_Parse(name, &kind))
        continue;
      std::string from = step.source.str(mesh), to = step.target.str(mesh);
      SCOPED_TRACE(name + " on " + mesh.str() + " from " + from + " to " + to);
      bool isNarrow = seed % 3 == 0;
      compareWithThreads(makeCollective(kind, isNarrow ? proto::I16 : proto::I32, from, to), mesh,
                         isNarrow ? 2 : 4);
    }
  }
}

TEST(NcclLowering, EqualShardsInAFewRunsNeedNoStaging) {
  for (const Collective &collective : {
           makeCollective(Collective::ALL_REDUCE, proto::F32, "[7:y] partial(x)", "[7:y]"),
           makeCollective(Collective::ALL_GATHER, proto::BF16, "[8:y+x, 5]", "[8, 5]"),
           makeCollective(Collective::ALL_GATHER, proto::F32, "[2:y, 6:x]", "[2:y, 6]"),
           makeCollective(Collective::REDUCE_SCATTER, proto::F32, "[6, 5:y] partial(x)",
                          "[6:x, 5:y]"),
           makeCollective(Collective::ALL_GATHER, proto::BF16, "[8, 6:x, 5]", "[8, 6, 5]"),
           makeCollective(Collective::REDUCE_SCATTER, proto::F32, "[64:y, 6, 5] partial(x)",
                          "[64:y, 6:x, 5]"),
           makeCollective(Collective::PERMUTE, proto::F32, "[12:x, 12:y]", "[12:y, 12:x]"),
           makeCollective(Collective::EXCHANGE, proto::F32, "[9, 7:y] stages(0)",
                          "[9, 7:y] stages(1)"),
       }) {
    SCOPED_TRACE(collective.source_layout());
    EXPECT_EQ(getStagingBytes(collective, Mesh::parse("pp=2,x=2,y=2")), 0);
    EXPECT_EQ(lowerFor(collective, "pp=2,x=2,y=2", 1).stagingBytes, 0);
  }
}

TEST(NcclLowering, AStridedPieceIsOneCopy) {
  LoweredCollective rows =
      lowerFor(makeCollective(Collective::ALL_GATHER, proto::F32, "[64, 3 x 5:x x 8]", "[64, 120]"),
               "x=2", 1);
  EXPECT_EQ(rows.packs.size(), 1U);
  EXPECT_EQ(rows.unpacks.size(), 2U);
  EXPECT_EQ(rows.stagingBytes, 2 * 64 * 3 * 3 * 8 * 4);
  LoweredCollective blocks =
      lowerFor(makeCollective(Collective::EXCHANGE, proto::F32, "[9, 8, 6] stages(0)",
                              "[9, 8:x, 6:y] stages(1)"),
               "pp=2,x=2,y=2", 0);
  ASSERT_EQ(blocks.packs.size(), 1U);
  EXPECT_EQ(blocks.packs[0].depth, 9);
}

TEST(NcclLowering, AProgramStagesItsLargestCollective) {
  proto::Executable executable;
  executable.set_mesh("x=2");
  executable.set_micro_batches(2);
  proto::Program &program = *executable.add_programs();
  proto::Entry &entry = *program.add_entries();
  *entry.add_instructions()->mutable_start() =
      makeCollective(Collective::ALL_GATHER, proto::F32, "[7:x]", "[7]");
  EXPECT_EQ(getStagingBytes(executable, program), 32);
  *entry.add_instructions()->mutable_repeat()->add_body()->mutable_start() =
      makeCollective(Collective::ALL_GATHER, proto::F32, "[4:micro, 7:x]", "[4:micro, 7]");
  EXPECT_EQ(getStagingBytes(executable, program), 64);
  *entry.add_tasks()->add_body()->mutable_start() =
      makeCollective(Collective::ALL_TO_ALL, proto::F32, "[4:micro, 4:x, 4]", "[4:micro, 4, 4:x]");
  EXPECT_EQ(getStagingBytes(executable, program), 128);
}

} // namespace
} // namespace autopar::nccl
