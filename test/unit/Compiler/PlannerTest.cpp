#include "../Core/Support.h"
#include "Mlp.h"
#include "Runner.h"
#include "autopar/Planner/Mapper.h"
#include "autopar/Planner/StepTime.h"
#include "autopar/Strategy/GpuModels.h"

#include <numeric>
#include <random>

namespace autopar::test {
namespace {

/// GPUs whose links have 100 GB/s within a node and 10 between two, and no latency.
Cluster makeGpus(int nodes, int each) {
  return parseCluster(R"({"machines": )" + std::to_string(nodes) + R"(, "devices_per_machine": )" +
                          std::to_string(each) + R"(,
      "device": {"type": "GPU", "memory": 80, "sp_gflops": 1e4, "hp_gflops": 1e5},
      "intra_link": {"bandwidth": 100}, "inter_link": {"bandwidth": 10},
      "alpha_latency": {"base": {"ring": 0}, "intra": {"ring": 0}, "inter": {"ring": 0},
                        "switch": 0}})",
                      "a test", DeviceTypes::Gpus);
}

/// Links that reach their nominal bandwidth, and collectives that cost computation nothing.
GpuConstants makeIdealConstants() {
  GpuConstants constants = fittedGpuConstants;
  constants.intraLinkShare = constants.interLinkShare = 1;
  constants.memoryShare = 0.8;
  constants.interference = 0;
  return constants;
}

TEST(Cost, ACollectivePaysForTheLinksOfItsGroup) {
  Cluster cluster = makeGpus(2, 4);
  CostModel cost(cluster, 8, makeIdealConstants());
  auto reduce = [&](const std::vector<int> &ranks) {
    return cost.getSeconds(StepKind::AllReduce, cost.getRoute(ranks), 1e9);
  };
  EXPECT_DOUBLE_EQ(reduce({0, 1, 2, 3}), 1.5 / 100);
  EXPECT_DOUBLE_EQ(reduce({0, 4}), 1.0 / 10);
  // Two members of each node have two ways out of it.
  EXPECT_DOUBLE_EQ(reduce({0, 1, 4, 5}), 1.5 / 20);
  EXPECT_THAT([&] { CostModel(cluster, 9); }, refuses("9 ranks, but there are 8 GPUs"));
}

TEST(Cost, BuiltInNodesReachThePublishedBusBandwidths) {
  auto getBusRate = [](const char *name, int size, StepKind kind) {
    Cluster cluster = describeNodes(*findGpuModel(name), size);
    CostModel cost(cluster, size);
    std::vector<int> ranks(size);
    std::iota(ranks.begin(), ranks.end(), 0);
    double sent = 8.0 * (size - 1) / size * (kind == StepKind::AllReduce ? 2 : 1);
    return sent / cost.getSeconds(kind, cost.getRoute(ranks), 8e9);
  };
  // In GB/s. The switch adds for eight Hopper or Blackwell GPUs, and gains nothing for four.
  for (auto [name, size, kind, published] : {std::tuple{"a100", 8, StepKind::AllReduce, 235.0},
                                             {"h200", 8, StepKind::AllReduce, 477.0},
                                             {"h200", 8, StepKind::AllGather, 361.0},
                                             {"h200", 4, StepKind::AllReduce, 363.0},
                                             {"h200", 32, StepKind::AllReduce, 365.0},
                                             {"b200", 8, StepKind::AllReduce, 839.0},
                                             {"b200", 32, StepKind::AllReduce, 380.0}})
    EXPECT_NEAR(getBusRate(name, size, kind), published, 0.1 * published) << name << ", " << size;
}

TEST(Cost, NoMatmulBeatsTheBestThatWasMeasured) {
  for (auto [name, best] : {std::pair{"a100", 271.2e12}, {"h100", 794.5e12}, {"b200", 1745e12}}) {
    Cluster cluster = describeNodes(*findGpuModel(name), 1);
    auto getRate = [&](double m, double n, double k) {
      return 2 * m * n * k /
             CostModel(cluster, 1).getSeconds(CostModel::Matmul{proto::BF16, 1, m, n, k});
    };
    EXPECT_LT(getRate(16384, 16384, 16384), best) << name;
    EXPECT_GT(getRate(16384, 16384, 16384), 0.7 * best) << name;
    // A weight's gradient has few tiles, and fills the GPU only if its sum is divided.
    EXPECT_GT(getRate(768, 768, 65536), 0.5 * best) << name;
  }
}

TEST(Cost, AMatmulsEfficiencyDependsOnItsShape) {
  Cluster cluster = makeGpus(1, 1);
  auto getShare = [&](double m, double n, double k) {
    return 2 * m * n * k / 1e14 /
           CostModel(cluster, 1).getSeconds(CostModel::Matmul{proto::BF16, 1, m, n, k});
  };
  EXPECT_GT(getShare(8192, 8192, 8192), 0.6);
  EXPECT_LT(getShare(8192, 8192, 8192), 1);
  EXPECT_LT(getShare(8192, 8191, 8192), 0.4);
  EXPECT_LT(getShare(8, 8192, 8192), 0.1);
}

/// Two ranks start an all-reduce of 1 GB, which takes 10 ms, and wait after zeroing `bytes`.
StepTime predictOverlap(int64_t bytes, double interference = 0) {
  proto::Executable executable;
  executable.set_mesh("dp=2");
  proto::Program &program = *executable.add_programs();
  program.add_ranks(0);
  proto::Entry &entry = *program.add_entries();
  entry.set_name("train");
  proto::Collective &sum = *entry.add_instructions()->mutable_start();
  sum.set_kind(proto::Collective::ALL_REDUCE);
  sum.set_source_layout("[250000000] partial(dp)");
  sum.set_target_layout("[250000000]");
  sum.mutable_target()->set_bytes(1'000'000'000);
  entry.add_instructions()->mutable_zero()->set_bytes(bytes);
  entry.add_instructions()->set_wait(0);
  Cluster cluster = makeGpus(1, 2);
  GpuConstants constants = makeIdealConstants();
  constants.interference = interference;
  return predictStep(executable, CostModel(cluster, 2, constants), {});
}

TEST(StepTime, AGpusComputationHidesACollective) {
  StepTime partly = predictOverlap(6'400'000'000), wholly = predictOverlap(32'000'000'000);
  EXPECT_NEAR(partly.seconds, 0.010, 1e-9);
  EXPECT_NEAR(partly.communicationSeconds, 0.006, 1e-5);
  EXPECT_NEAR(wholly.seconds, 0.020, 1e-5);
  EXPECT_EQ(wholly.communicationSeconds, 0);
}

TEST(StepTime, ACollectiveSlowsTheComputationBesideIt) {
  // Of 20 ms of work, 8 are done while the all-reduce runs. Work of 4 ms still ends before it.
  StepTime wholly = predictOverlap(32'000'000'000, 0.2);
  EXPECT_NEAR(wholly.seconds, 0.022, 1e-5);
  EXPECT_NEAR(wholly.communicationSeconds, 0.002, 1e-5);
  EXPECT_NEAR(predictOverlap(6'400'000'000, 0.2).seconds, 0.010, 1e-9);
}

TEST(Mapper, FindsTheOptimumOfSmallClusters) {
  for (int seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    Cluster cluster = seed % 2 == 0 ? makeGpus(2, 3) : makeGpus(1, 7);
    int count = static_cast<int>(cluster.devices.size()), ranks = count - seed % 3;
    Traffic traffic(ranks);
    for (int from = 0; from < count; ++from) {
      for (int to = 0; to < count; ++to) {
        if (random() % 3 == 0)
          cluster.links[{from, to}] = {1e9 * static_cast<double>(1 + random() % 300)};
        if (from != to && from < ranks && to < ranks && random() % 2 == 0)
          traffic[from][to] = 1e6 * static_cast<double>(1 + random() % 1000);
      }
    }
    std::vector<int> devices(count);
    std::iota(devices.begin(), devices.end(), 0);
    std::vector<int> placed = placeRanks(traffic, cluster, devices);
    ASSERT_EQ(std::set(placed.begin(), placed.end()).size(), ranks);
    double least = INFINITY;
    do
      least = std::min(least, getTransferSeconds(traffic, cluster, devices));
    while (std::ranges::next_permutation(devices).found);
    EXPECT_NEAR(getTransferSeconds(traffic, cluster, placed), least, 1e-9 * least) << seed;
  }
}

TEST(Mapper, PutsTheRanksThatTalkMostOnOneNode) {
  // The gradients over dp are larger than the activations over tp.
  proto::Executable executable = compileText(mlp, R"({"mesh": "dp=2,tp=2",
      "optimizer": {"type": "sgd"}, "layouts": {"up": "_,tp", "down": "tp,_"}})");
  Traffic traffic = findTraffic(executable);
  EXPECT_EQ(traffic[0], (std::map<int, double>{{1, 2 * 8 * 4}, {2, 2 * 8 * 6 * 4 + 4}}));
  Cluster cluster = makeGpus(2, 2);
  std::vector<Mapping::Place> places = mapRanks(executable, cluster).places;
  EXPECT_EQ(places[0].node, places[2].node);
  EXPECT_EQ(places[1].node, places[3].node);

  cluster = makeGpus(2, 4);
  setenv("CUDA_VISIBLE_DEVICES", "3,1", 1);
  for (const Mapping::Place &place : mapRanks(executable, cluster).places)
    EXPECT_THAT(place.device, testing::AnyOf(1, 3));
  setenv("CUDA_VISIBLE_DEVICES", "2", 1);
  EXPECT_THAT([&] { mapRanks(executable, cluster); },
              refuses("4 ranks, and the cluster 2 devices that CUDA_VISIBLE_DEVICES leaves"));
  unsetenv("CUDA_VISIBLE_DEVICES");

  for (Cluster::Device &device : cluster.devices)
    device.figures.memoryBytes = device.localId < 2 ? 100 : 1e9;
  for (const Mapping::Place &place : mapRanks(executable, cluster).places)
    EXPECT_GE(place.device, 2);

  for (Cluster::Device &device : cluster.devices)
    device.isGpu = false;
  Mapping onCores = mapRanks(executable, cluster);
  EXPECT_EQ(onCores.coresPerRank, 2);
  for (const Mapping::Place &place : onCores.places)
    EXPECT_THAT(place.device, testing::AnyOf(0, 2));
}

} // namespace
} // namespace autopar::test
