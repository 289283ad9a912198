#ifndef AUTOPAR_STRATEGY_CLUSTER_H
#define AUTOPAR_STRATEGY_CLUSTER_H

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace autopar {

/// The nodes that a job may run on, with their CPUs, their GPUs or both. All figures are in bytes,
/// operations and seconds.
struct Cluster {
  struct Node {
    std::string hostname, address, port;
  };

  /// The performance of one device while all others are busy too.
  struct Figures {
    double flops64 = 0, flops32 = 0, flops16 = 0;
    double memoryBytes = 0, memoryBandwidth = 0;
    /// The bandwidth of a CPU's shared cache.
    double cacheBandwidth = 0;
    /// The scalar operations that kernels do in a second.
    double operations = 0;
    /// A GPU's streaming multiprocessors, and the share of its peak that its best matmul reaches.
    /// One of an unknown model is taken to be like an H100.
    double multiprocessors = 132, bestMatmulShare = 0.8;
  };

  struct Device {
    int node = 0;
    int64_t localId = 0;
    Figures figures;
    bool isGpu = false;
    /// The bandwidth of the device's best link to one of its node's NICs.
    double nicBandwidth = std::numeric_limits<double>::infinity();
  };

  struct Link {
    double bandwidth = 24e9;
    /// It defaults to the latency of a ring's step.
    std::optional<double> latency;
  };

  /// The latencies of a collective's algorithm: a fixed part, and one for each step within a node
  /// or between two.
  struct Latencies {
    double base, intra, inter;
  };

  /// The link between two devices, given by their indices in `devices`.
  Link getLink(int source, int target) const;
  bool hasGpus() const;

  std::vector<Node> nodes;
  /// The devices, ordered by node.
  std::vector<Device> devices;
  std::map<std::pair<int, int>, Link> links;
  /// For each source and target node, one device's share of the links between their NICs.
  std::map<std::pair<int, int>, Link> networks;
  /// The links of the pairs of devices that neither map lists.
  Link intraLink, interLink;
  /// Whether the switches within a node can add (NVLink SHARP).
  bool switchReduces = false;
  Latencies ring = {8.4e-6, 3.4e-6, 9.6e-6}, tree = {0, 28e-6, 28e-6};
  double switchLatency = 10e-6;
};

enum class DeviceTypes : uint8_t { Cpus, Gpus, Both };

/// Reads a cluster file, in Paddle's form or the short one, and keeps the devices that are wanted.
/// Throws Error, naming `origin` and the key.
Cluster parseCluster(std::string_view text, std::string_view origin, DeviceTypes wanted);

} // namespace autopar

#endif // AUTOPAR_STRATEGY_CLUSTER_H
