// NCCL's rule for several communicators: streams order their kernels, unless NCCL is asked to.

#include "../Gpu/Support.h"
#include "../Runtime/TestSupport.h"
#include "../Runtime/TransportSupport.h"
#include "Double.h"

#include <barrier>

namespace autopar::test {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char *implicitOrder = "NCCL_LAUNCH_ORDER_IMPLICIT";

/// Two ranks start a sum on each of two communicators before they wait for either, directly and in
/// a graph. `beforeSplit` runs once, before NCCL makes the second. Returns the ranks' errors.
std::vector<std::string> sumOnTwoCommunicators(uint64_t seed, void (*beforeSplit)() noexcept) {
  doubles::Settings usual = doubles::getSettings(), own = usual;
  own.seed = seed;
  doubles::configure(own);
  std::barrier prepared(2, beforeSplit);
  std::vector<std::string> errors = runJob(2, [&](int rank, const WorldOptions &options) {
    std::unique_ptr<Device> device;
    Memory memory;
    std::unique_ptr<World> world = createWorld(options, 2, /*isForGpu=*/true);
    Transport &transport = *world->getTransports().front();
    device = createGpuDevice({world->getGpu()});
    memory = device->allocate(512, "a test");
    std::vector<std::unique_ptr<Request>> sums;
    for (int communicator : {0, 1}) {
      ResolvedCollective sum = resolveCollective(
          makeCollective(proto::Collective::ALL_REDUCE, proto::F32, "[] partial(x)", "[]"),
          Mesh::parse("x=2"), rank);
      sum.communicator = communicator;
      sums.push_back(transport.prepare(sum));
    }
    prepared.arrive_and_wait();
    device->connect(transport, {});
    std::unique_ptr<EntryRunner> runner = device->prepareEntry("sums", {});
    for (int round = 0; round < 3; ++round)
      runner->run([&] {
        for (size_t index : {0, 1})
          sums[index]->start(memory.get() + 256 * index, memory.get() + 256 * index);
        for (const std::unique_ptr<Request> &sum : sums)
          sum->wait();
        transport.rejoin();
      });
  });
  doubles::configure(usual);
  return errors;
}

TEST(LaunchOrder, HoldsWithAndWithoutNcclsOwnOrder) {
  for (const char *value : {"0", "1"}) {
    Setting setting(implicitOrder, value);
    for (uint64_t seed = 0; seed < 4; ++seed)
      EXPECT_THAT(sumOnTwoCommunicators(seed, []() noexcept {}), Each("")) << value << seed;
    EXPECT_THAT(doubles::takeViolations(), IsEmpty());
  }
}

TEST(LaunchOrder, IsCheckedByTheDouble) {
  std::vector<std::string> violations;
  for (uint64_t seed = 0; seed < 16 && violations.empty(); ++seed) {
    // The transport counts on NCCL's order, which the second communicator then lacks.
    Setting setting(implicitOrder, "1");
    sumOnTwoCommunicators(seed, []() noexcept { unsetenv(implicitOrder); });
    violations = doubles::takeViolations();
  }
  EXPECT_THAT(violations, testing::Contains(HasSubstr("another communicator")));
}

} // namespace
} // namespace autopar::test
