#include "autopar/Strategy/Cluster.h"

#include "Support.h"
#include "autopar/Strategy/Mapping.h"

namespace autopar {
namespace {

Cluster readCluster(const std::string &text, bool wantsGpus = true) {
  return parseCluster(text, "c.json", wantsGpus ? DeviceTypes::Gpus : DeviceTypes::Cpus);
}

const std::string twoNodes = "\xEF\xBB\xBF" + std::string(R"({
  "alpha_latency": {"base": {"ring": "7"}, "intra": "PHB", "inter": "NET", "switch": 3},
  "machines": [
    {"hostname": "a", "addr": "10.0.0.1", "port": 6170, "devices": [
       {"global_id": 7, "local_id": "1", "type": "gpu", "memory": "40", "sp_gflops": " 2e4 ",
        "vendor": "whoever"},
       {"global_id": "3", "local_id": 0, "type": "GPU", "memory": 40, "sp_gflops": 20000},
       {"global_id": 4, "local_id": 0, "type": "CPU", "memory": "503", "sp_gflops": "150"},
       {"global_id": 5, "type": "NIC", "width": 12.5}],
     "links": [
       {"source_global_id": 7, "target_global_id": 3, "type": "NVL", "bandwidth": "300",
        "latency": 0.002},
       {"source_global_id": 7, "target_global_id": 5, "bandwidth": 12},
       {"source_global_id": 3, "target_global_id": 9, "bandwidth": 50}]},
    {"Hostname": "b", "devices": [
       {"global_id": 9, "type": "GPU", "memory": 16, "sp_gflops": 1e4, "hp_gflops": 9e4}]}]})");

TEST(Cluster, ReadsPaddlesFileAsPeopleWriteIt) {
  Cluster cluster = readCluster(twoNodes);
  ASSERT_EQ(cluster.devices.size(), 3);
  EXPECT_EQ(cluster.nodes[0].port, "6170");
  EXPECT_EQ(cluster.nodes[1].hostname, "b");
  EXPECT_EQ(cluster.devices[0].localId, 1);
  EXPECT_EQ(cluster.devices[0].figures.flops32, 2e13);
  EXPECT_EQ(cluster.devices[0].figures.memoryBytes, 40 * 0x1p30);
  EXPECT_EQ(cluster.devices[2].node, 1);
  EXPECT_EQ(cluster.devices[2].figures.flops16, 9e13);
  EXPECT_EQ(cluster.getLink(0, 1).bandwidth, 300e9);
  EXPECT_EQ(cluster.getLink(0, 1).latency, 2e-6);
  EXPECT_EQ(cluster.getLink(1, 2).bandwidth, 50e9);
  // Links are directed, and a missing one has 24 GB/s.
  EXPECT_EQ(cluster.getLink(1, 0).bandwidth, 24e9);
  EXPECT_DOUBLE_EQ(cluster.ring.base, 7e-6);
  EXPECT_DOUBLE_EQ(cluster.ring.intra, 5.7e-6);
  EXPECT_DOUBLE_EQ(cluster.ring.inter, 9.6e-6);
  EXPECT_DOUBLE_EQ(cluster.switchLatency, 3e-6);
  EXPECT_EQ(readCluster(twoNodes, /*wantsGpus=*/false).devices.size(), 1);
}

TEST(Cluster, ReadsTheShortForm) {
  Cluster cluster = readCluster(R"({"machines": "3", "devices_per_machine": 4,
      "device": {"type": "GPU", "memory": 80, "sp_gflops": 67000},
      "intra_link": {"bandwidth": 450}, "inter_link": {"bandwidth": 50}})");
  ASSERT_EQ(cluster.devices.size(), 12);
  EXPECT_EQ(cluster.nodes[2].hostname, "node2");
  EXPECT_EQ(cluster.devices[7].localId, 3);
  EXPECT_EQ(cluster.getLink(4, 7).bandwidth, 450e9);
  EXPECT_EQ(cluster.getLink(7, 8).bandwidth, 50e9);
}

Cluster readWithDevice(const std::string &device, const std::string &more = "") {
  return readCluster(R"({"machines": 2, "devices_per_machine": 8, "device": {)" + device + "}" +
                     more + "}");
}

TEST(Cluster, AModelFillsInWhatTheFileLeavesOut) {
  Cluster cluster = readWithDevice(R"("Model": " H200 ")");
  EXPECT_EQ(cluster.devices[0].figures.flops16, 989e12);
  EXPECT_EQ(cluster.devices[0].figures.memoryBandwidth, 4800e9);
  EXPECT_EQ(cluster.getLink(0, 1).bandwidth, 450e9);
  EXPECT_EQ(cluster.getLink(0, 8).bandwidth, 50e9);
  EXPECT_TRUE(cluster.switchReduces);

  cluster = readWithDevice(R"("type": "GPU", "model": "a100", "memory": 40)",
                           R"(, "inter_link": {"bandwidth": 12.5})");
  EXPECT_EQ(cluster.devices[0].figures.memoryBytes, 40 * 0x1p30);
  EXPECT_EQ(cluster.devices[0].figures.flops16, 312e12);
  EXPECT_EQ(cluster.getLink(0, 1).bandwidth, 300e9);
  EXPECT_EQ(cluster.getLink(0, 8).bandwidth, 12.5e9);
  EXPECT_FALSE(cluster.switchReduces);
}

TEST(Cluster, AnUnknownModelNeedsFigures) {
  Cluster cluster =
      readWithDevice(R"("type": "GPU", "model": "Tesla V100", "memory": 32, "sp_gflops": 15700)");
  EXPECT_EQ(cluster.devices[0].figures.flops32, 15.7e12);
  EXPECT_EQ(cluster.getLink(0, 1).bandwidth, 24e9);
  EXPECT_THAT([] { readWithDevice(R"("model": "b20")"); },
              refuses("'sp_gflops' is missing; did you mean 'b200'?"));
  EXPECT_THAT([] { readWithDevice(R"("modle": "b200")"); }, refuses("did you mean 'model'?"));
}

TEST(Cluster, GpusShareTheLinksBetweenTheirNics) {
  auto parseWith = [](const std::string &links) {
    auto describe = [](int first) {
      std::string devices;
      for (int id = first; id < first + 4; ++id)
        devices += (id > first ? "," : "") + (R"({"global_id": )" + std::to_string(id)) +
                   (id < first + 2 ? R"(, "type": "GPU", "memory": 1, "sp_gflops": 1})"
                                   : R"(, "type": "NIC"})");
      return R"({"devices": [)" + devices + "]";
    };
    return readCluster(R"({"machines": [)" + describe(0) + "}, " + describe(4) + R"(, "links": [)" +
                       links + "]}]}");
  };
  auto link = [](int source, int target, int bandwidth) {
    return R"({"latency": 2, "source_global_id": )" + std::to_string(source) +
           R"(, "target_global_id": )" + std::to_string(target) + R"(, "bandwidth": )" +
           std::to_string(bandwidth) + "}";
  };
  Cluster one = parseWith(link(2, 6, 10));
  EXPECT_EQ(one.getLink(0, 3).bandwidth, 5e9);
  EXPECT_EQ(one.getLink(0, 3).latency, 2e-3);
  EXPECT_EQ(one.getLink(0, 1).bandwidth, 24e9);
  // Two NICs carry twice as much as one, however many links join them.
  std::string all =
      link(2, 6, 10) + "," + link(2, 7, 10) + "," + link(3, 6, 10) + "," + link(3, 7, 10);
  EXPECT_EQ(parseWith(all).getLink(0, 3).bandwidth, 10e9);
  Cluster narrow = parseWith(all + "," + link(0, 2, 3) + "," + link(1, 5, 70));
  EXPECT_EQ(narrow.getLink(0, 2).bandwidth, 3e9);
  EXPECT_EQ(narrow.getLink(1, 2).bandwidth, 10e9);
  EXPECT_EQ(narrow.getLink(1, 3).bandwidth, 70e9);
}

TEST(Cluster, RefusesMisspeltKeysAndIgnoresOthers) {
  auto addBefore = [](const std::string &place, const std::string &key) {
    std::string text = twoNodes;
    return text.insert(text.find('"' + place + '"'), '"' + key + R"(": 1, )");
  };
  for (const auto &[place, key, meant] :
       std::vector<std::array<std::string, 3>>{{"machines", "inter_links", "inter_link"},
                                               {"machines", "alphaLatency", "alpha_latency"},
                                               {"base", "swich", "switch"},
                                               {"ring", "trees", "tree"},
                                               {"addr", "link", "links"},
                                               {"vendor", "hp_tflops", "hp_gflops"},
                                               {"vendor", "memory-bandwith", "memory_bandwidth"},
                                               {"latency", "bandwidth_gbps", "bandwidth"}})
    EXPECT_THAT([&] { readCluster(addBefore(place, key)); },
                refuses("unknown key '" + key + "'", "did you mean '" + meant + "'"));
  for (const char *place : {"machines", "addr", "vendor", "latency"})
    for (const char *key : {"comment", "model", "arch", "ip", "hop", "host", "memory_type", "rack"})
      EXPECT_EQ(readCluster(addBefore(place, key)).devices.size(), 3) << key;
}

TEST(Cluster, NamesWhatIsWrong) {
  auto changed = [](const std::string &from, const std::string &to) {
    std::string text = twoNodes;
    return text.replace(text.find(from), from.size(), to);
  };
  for (const auto &[text, error] : std::vector<std::pair<std::string, std::string>>{
           {"", "invalid JSON"},
           {"[]", "the file must be an object"},
           {"{}", "'machines' is missing"},
           {R"({"machines": []})", "it has no GPU"},
           {R"({"machines": 1e9})", "'machines' must be a whole number from 1 to"},
           {std::string(100'000, '[') + std::string(100'000, ']'), "the limit of 64 levels"},
           {changed(R"("40")", R"("4O")"),
            "'machines[0].devices[0].memory' must be a whole number"},
           {changed(R"("40")", "-1"), "'machines[0].devices[0].memory' must be a number"},
           {changed(R"("memory": 16,)", ""), "'machines[1].devices[0].memory' is missing"},
           {changed(R"("gpu")", R"("gup")"), "must be GPU, CPU"},
           {changed(R"("3")", "7"), "'machines[0].devices[1].global_id' is 7, like that of"},
           {changed(R"("1")", "0"), "'machines[0].devices[1].local_id' is 0, like that of"},
           {changed(R"("target_global_id": 9)", R"("target_global_id": 8)"), "no device's"},
           {changed(R"("a")", R"("a b")"), "must be a host's name"}})
    EXPECT_THAT([&] { readCluster(text); }, refuses("c.json: ", error));
}

TEST(Mapping, IsPaddlesFileAndARankFile) {
  Mapping mapping = {{{"a", "10.0.0.1", "6170"}, {"b"}}, {{1, 0}, {0, 3}, {0, 1}}};
  std::string text = printMapping(mapping);
  EXPECT_EQ(text, R"([{"hostname":"a","addr":"10.0.0.1","port":"6170","ranks":{"1":[3],"2":[1]}},
 {"hostname":"b","addr":"","port":"","ranks":{"0":[0]}}]
)");
  EXPECT_EQ(parseMapping(text, "m").places, mapping.places);
  EXPECT_EQ(printRankFile(mapping), "rank 0=b slot=*\nrank 1=a slot=*\nrank 2=a slot=*\n");
  mapping.coresPerRank = 2;
  EXPECT_EQ(printRankFile(mapping), "rank 0=b slot=0-1\nrank 1=a slot=3-4\nrank 2=a slot=1-2\n");
  for (const auto &[wrong, error] : std::vector<std::pair<std::string, std::string>>{
           {"[]", "rank 0 has no place"},
           {R"([{"ranks": {"0": [0], "2": [1]}}])", "rank 1 has no place"},
           {R"([{"ranks": {"0": [0]}}, {"ranks": {"0": [0]}}])", "'[1].ranks.0' appears twice"},
           {R"([{"ranks": {"0": [0, 1]}}])", "must name one device"},
           {R"([{"ranks": {"x": [0]}}])", "is no rank's number"}})
    EXPECT_THAT([&] { parseMapping(wrong, "m"); }, refuses("m: ", error));
}

} // namespace
} // namespace autopar
