#include "autopar/Strategy/Cluster.h"

#include "Harness.h"
#include "autopar/Support/Error.h"

#include <cmath>

namespace autopar::fuzz {

static Cluster readEitherKind(std::string_view bytes) {
  try {
    return parseCluster(bytes, "input", DeviceTypes::Gpus);
  } catch (const Error &) {
    return parseCluster(bytes, "input", DeviceTypes::Cpus);
  }
}

void readInput(std::string_view bytes) {
  Cluster cluster = readEitherKind(bytes);
  auto count = static_cast<int>(cluster.devices.size());
  require(count > 0, "a cluster has a device");
  for (const Cluster::Device &device : {cluster.devices.front(), cluster.devices.back()}) {
    require(device.node < std::ssize(cluster.nodes), "a device is on a machine");
    const Cluster::Figures &own = device.figures;
    for (double figure : {own.flops64, own.flops32, own.flops16, own.memoryBytes,
                          own.memoryBandwidth, own.cacheBandwidth, own.operations})
      require(std::isfinite(figure) && figure > 0, "a device's figures are positive");
  }
  for (const auto &[ends, link] : cluster.links)
    require(ends.first < count && ends.second < count && link.bandwidth > 0,
            "a link joins two devices");
  require(cluster.getLink(0, count - 1).bandwidth > 0, "any two devices can talk");
}

} // namespace autopar::fuzz
