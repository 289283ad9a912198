#include "autopar/Strategy/Cluster.h"

#include "Support/JsonPlace.h"
#include "autopar/Sharding/Mesh.h"
#include "autopar/Strategy/GpuModels.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

namespace autopar {

Cluster::Link Cluster::getLink(int source, int target) const {
  if (auto link = links.find({source, target}); link != links.end())
    return link->second;
  const Device &from = devices[source], &to = devices[target];
  auto network = networks.find({from.node, to.node});
  // `intraLink` joins the GPUs, and is no way to the host.
  if (from.node == to.node && from.isGpu != to.isGpu)
    return {std::min(intraLink.bandwidth, Link().bandwidth)};
  if (network == networks.end())
    return from.node == to.node ? intraLink : interLink;
  return {std::min({network->second.bandwidth, from.nicBandwidth, to.nicBandwidth}),
          network->second.latency};
}

bool Cluster::hasGpus() const { return std::ranges::any_of(devices, &Device::isGpu); }

namespace {

constexpr double giga = 1e9, gibibyte = 0x1p30;

/// Paddle's files name a model beside its figures, so only a device without figures needs a known
/// one.
const GpuModel *readModel(const JsonPlace &device) {
  JsonPlace name = device["model"];
  const GpuModel *model = name.isString() ? findGpuModel(name.getText()) : nullptr;
  if (model == nullptr && name.isPresent() && !device["sp_gflops"].isPresent())
    name.fail("is " + quote(name.getText()) +
              ", which has no built-in description, and 'sp_gflops' is missing" +
              suggest(name.getText(), getGpuModelNames()));
  return model;
}

Cluster::Figures readFigures(const JsonPlace &device, bool isGpu) {
  const GpuModel *model = isGpu ? readModel(device) : nullptr;
  Cluster::Figures figures;
  if (model != nullptr) {
    figures = model->figures;
  } else {
    double single = device["sp_gflops"].getPositive() * giga;
    figures = {.flops64 = single / 2,
               .flops32 = single,
               .flops16 = isGpu ? 8 * single : single,
               .memoryBandwidth = isGpu ? 2000 * giga : single / 12,
               .operations = single / (isGpu ? 2 : 4)};
  }
  auto read = [&](const char *key, double &rate) {
    if (double given = device[key].getPositive(0); given > 0)
      rate = given * giga;
  };
  read("dp_gflops", figures.flops64);
  read("sp_gflops", figures.flops32);
  read("hp_gflops", figures.flops16);
  read("memory_bandwidth", figures.memoryBandwidth);
  figures.cacheBandwidth = 2 * figures.memoryBandwidth;
  read("cache_bandwidth", figures.cacheBandwidth);
  read("kernel_gops", figures.operations);
  if (model == nullptr || device["memory"].isPresent())
    figures.memoryBytes = device["memory"].getBytes(gibibyte);
  return figures;
}

Cluster::Link readLink(const JsonPlace &link, Cluster::Link result = {}) {
  link.checkSpelling({"source_global_id", "target_global_id", "bandwidth", "latency"});
  result.bandwidth = link["bandwidth"].getPositive(result.bandwidth / giga) * giga;
  if (double milliseconds = link["latency"].getPositive(0); milliseconds > 0)
    result.latency = milliseconds * 1e-3;
  return result;
}

void readLatencies(const JsonPlace &all, Cluster &cluster) {
  all.checkSpelling({"base", "intra", "inter", "switch"});
  auto read = [](const JsonPlace &place, double &seconds) {
    seconds = std::min(place.findNumber().value_or(seconds * 1e6), 1e9) * 1e-6;
  };
  for (auto [key, member] : {std::pair{"base", &Cluster::Latencies::base},
                             std::pair{"intra", &Cluster::Latencies::intra},
                             std::pair{"inter", &Cluster::Latencies::inter}}) {
    all[key].checkSpelling({"ring", "tree"});
    for (auto [name, algorithm] : {std::pair{"ring", &cluster.ring}, {"tree", &cluster.tree}}) {
      // A link's type may stand for the figures, which are then the usual ones.
      JsonPlace place = all[key].isString() ? all[key] : all[key][name];
      std::string word = toLower(place.getText());
      if (word == "phb")
        algorithm->*member = algorithm == &cluster.ring ? 5.7e-6 : 28e-6;
      else if (word != "nvl" && word != "net")
        read(place, algorithm->*member);
    }
  }
  read(all["switch"], cluster.switchLatency);
}

/// The links from one node's NICs to another's.
struct Network {
  void add(int64_t source, int64_t target, const Cluster::Link &link) {
    senders[source] = std::max(senders[source], link.bandwidth);
    receivers[target] = std::max(receivers[target], link.bandwidth);
    latency = std::max(latency, link.latency);
  }

  /// NICs work side by side, and each is as fast as its best link.
  double getBandwidth() const {
    auto add = [](const std::map<int64_t, double> &nics) {
      double total = 0;
      for (auto [id, bandwidth] : nics)
        total += bandwidth;
      return total;
    };
    return std::min(add(senders), add(receivers));
  }

  /// Bandwidths by global id.
  std::map<int64_t, double> senders, receivers;
  std::optional<double> latency;
};

class Reader {
public:
  explicit Reader(DeviceTypes wanted) : wanted(wanted) {}

  Cluster read(const JsonPlace &root) {
    root.checkSpelling({"machines", "devices_per_machine", "device", "hostnames", "intra_link",
                        "inter_link", "alpha_latency"});
    JsonPlace nodes = root["machines"];
    if (nodes.isList())
      readNodes(nodes);
    else
      readShortForm(root);
    for (bool isGpu : {true, false})
      if (isWanted(isGpu) &&
          std::ranges::count(cluster.devices, isGpu, &Cluster::Device::isGpu) == 0)
        throw Error(std::string("it has no ") + (isGpu ? "GPU" : "CPU") +
                    ", which the strategy's 'target' asks for" +
                    (wanted == DeviceTypes::Cpus ? "; GPUs need the target 'cuda'" : ""));
    cluster.intraLink = readLink(root["intra_link"], cluster.intraLink);
    cluster.interLink = readLink(root["inter_link"], cluster.interLink);
    readLatencies(root["alpha_latency"], cluster);
    return std::move(cluster);
  }

private:
  /// What a global id stands for.
  struct Endpoint {
    int64_t id;
    int node;
    /// The index among the cluster's devices, or -1 for a device of another kind.
    int index;
    bool isNic;
  };

  bool isWanted(bool isGpu) const {
    return wanted != (isGpu ? DeviceTypes::Cpus : DeviceTypes::Gpus);
  }

  /// Returns nothing for a device that is not wanted.
  std::optional<Cluster::Device> readDevice(const JsonPlace &device) const {
    device.checkSpelling({"type", "global_id", "local_id", "memory", "sp_gflops", "dp_gflops",
                          "hp_gflops", "memory_bandwidth", "cache_bandwidth", "kernel_gops"});
    if (!device["sp_gflops"].isPresent())
      device.checkSpelling({"model"});
    bool isModel = !device["type"].isPresent() && readModel(device) != nullptr;
    std::string type = isModel ? "gpu" : toLower(device["type"].getText());
    if (!std::set<std::string>{"gpu", "cpu", "nic", "xpu", "dcu", "npu", "unknown"}.contains(type))
      device["type"].fail("must be GPU, CPU, NIC, XPU, DCU or UNKNOWN, not " + quote(type));
    bool isGpu = type == "gpu";
    if ((!isGpu && type != "cpu") || !isWanted(isGpu))
      return std::nullopt;
    return Cluster::Device{.figures = readFigures(device, isGpu), .isGpu = isGpu};
  }

  void addNode(Cluster::Node node, const JsonPlace &name) {
    auto isBlank = [](unsigned char letter) { return letter <= ' '; };
    if (node.hostname.empty() || std::ranges::any_of(node.hostname, isBlank))
      name.fail("must be a host's name, not " + quote(node.hostname));
    cluster.nodes.push_back(std::move(node));
  }

  void readNodes(const JsonPlace &nodes) {
    for (const JsonPlace &node : nodes.getItems()) {
      node.checkSpelling({"hostname", "addr", "port", "devices", "links"});
      auto number = static_cast<int>(cluster.nodes.size());
      std::string address = node["addr"].getText();
      addNode({node["hostname"].getText(address.empty() ? "localhost" : address), address,
               node["port"].getText()},
              node["hostname"]);
      // GPUs and cores are numbered apart.
      std::array<std::set<int64_t>, 2> idsByType;
      for (const JsonPlace &device : node["devices"].getItems()) {
        std::optional<Cluster::Device> found = readDevice(device);
        int index = found ? static_cast<int>(cluster.devices.size()) : -1;
        if (JsonPlace id = device["global_id"]; id.isPresent()) {
          Endpoint own{id.getCount(0, INT32_MAX), number, index,
                       toLower(device["type"].getText()) == "nic"};
          if (!endpoints.emplace(own.id, own).second)
            id.fail("is " + id.getText() + ", like that of an earlier device");
        }
        if (!found)
          continue;
        std::set<int64_t> &localIds = idsByType[found->isGpu];
        JsonPlace id = device["local_id"];
        int64_t local = id.isPresent() ? id.getCount(0, INT32_MAX) : std::ssize(localIds);
        if (!localIds.insert(local).second)
          id.fail("is " + std::to_string(local) + ", like that of an earlier device");
        cluster.devices.push_back({number, local, found->figures, found->isGpu});
      }
    }
    for (const JsonPlace &node : nodes.getItems())
      for (const JsonPlace &link : node["links"].getItems())
        addLink(link);
    shareNetworks();
  }

  const Endpoint &findEndpoint(const JsonPlace &id) const {
    auto found = endpoints.find(id.getCount(0, INT32_MAX));
    if (found == endpoints.end())
      id.fail("is " + id.getText() + ", which is no device's global_id");
    return found->second;
  }

  void addLink(const JsonPlace &place) {
    Cluster::Link link = readLink(place);
    const Endpoint &source = findEndpoint(place["source_global_id"]),
                   &target = findEndpoint(place["target_global_id"]);
    int device = std::max(source.index, target.index);
    if (source.index >= 0 && target.index >= 0) {
      cluster.links[{source.index, target.index}] = link;
    } else if (source.node != target.node) {
      if (source.isNic && target.isNic)
        networks[{source.node, target.node}].add(source.id, target.id, link);
    } else if (device >= 0 && (source.isNic || target.isNic)) {
      double &best = cluster.devices[device].nicBandwidth;
      best = std::isinf(best) ? link.bandwidth : std::max(best, link.bandwidth);
    }
  }

  /// The cost model gives each GPU a link of its own, but a node's GPUs share its NICs.
  void shareNetworks() {
    std::vector<int> counts(cluster.nodes.size());
    for (const Cluster::Device &device : cluster.devices)
      counts[device.node] += device.isGpu ? 1 : 0;
    for (const auto &[ends, network] : networks)
      cluster.networks[ends] = {network.getBandwidth() /
                                    std::max({counts[ends.first], counts[ends.second], 1}),
                                network.latency};
  }

  void readShortForm(const JsonPlace &root) {
    if (!root["machines"].isPresent())
      root["machines"].fail("is missing; it must be a list of nodes, or their number");
    int64_t nodes = root["machines"].getCount(1, Mesh::maxRanks);
    int64_t each = root["devices_per_machine"].getCount(1, Mesh::maxRanks / nodes);
    std::vector<JsonPlace> names = root["hostnames"].getItems();
    if (!names.empty() && std::ssize(names) != nodes)
      root["hostnames"].fail("must have one name for each of the " + std::to_string(nodes) +
                             " nodes");
    std::optional<Cluster::Device> device = readDevice(root["device"]);
    if (!device)
      return;
    if (const GpuModel *model = device->isGpu ? readModel(root["device"]) : nullptr)
      model->connect(cluster);
    for (int node = 0; node < nodes; ++node) {
      std::string usual = nodes == 1 ? "localhost" : "node" + std::to_string(node);
      addNode({names.empty() ? usual : names[node].getText()}, root["hostnames"]);
      for (int64_t local = 0; local < each; ++local)
        cluster.devices.push_back({node, local, device->figures, device->isGpu});
    }
  }

  DeviceTypes wanted;
  Cluster cluster;
  std::map<int64_t, Endpoint> endpoints;
  /// The network of each source and target node.
  std::map<std::pair<int, int>, Network> networks;
};

} // namespace

Cluster parseCluster(std::string_view text, std::string_view origin, DeviceTypes wanted) {
  return withContext(std::string(origin), [&] {
    nlohmann::json root = parseJson(text);
    return Reader(wanted).read(JsonPlace(root));
  });
}

} // namespace autopar
