#include "autopar/Planner/Cost.h"

#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"

#include <cmath>

namespace autopar {

// A GPU's figures are typical ones, and have not been fitted to any.

/// The share of the peak that the largest matmuls reach, and cuDNN's attention.
constexpr double gpuMatmulEfficiency = 0.72, gpuAttentionEfficiency = 0.5;
constexpr double gpuMemoryEfficiency = 0.8, gpuLaunchSeconds = 3e-6;
/// A matmul is computed in square tiles, a wave of them at a time.
constexpr double gpuTile = 128, gpuWave = 128;
/// For the CUDA context, the libraries and NCCL's buffers.
constexpr double gpuReservedShare = 0.05;

// A CPU's figures were fitted to traces of GPT's steps.

/// Packing an element of an operand, or writing one of the result, takes as long as these FLOPs.
constexpr double cpuPackingFlops = 16;
/// Attention's small matmuls take this much longer. Its softmax takes these operations for a score,
/// and copying takes those for an element of a query; the gradient takes twice as many of each.
constexpr double cpuAttentionFactor = 1.05, cpuScoreOperations = 24, cpuQueryOperations = 150;
constexpr double cpuCallSeconds = 0.3e-6, cpuForkSeconds = 5e-6;
/// An instruction that touches this much finds half of it in the shared cache.
constexpr double cpuCacheBytes = 8 << 20;
/// What each further thread of a rank adds.
constexpr double cpuThreadEfficiency = 0.85;

static double roundUp(double size, double step) { return std::ceil(size / step) * step; }

CostModel::CostModel(const Cluster &cluster, int numRanks)
    : cluster(cluster), numRanks(numRanks), figures(cluster.devices.front().figures) {
  auto count = static_cast<int>(cluster.devices.size());
  if (isGpu() && numRanks > count)
    throw Error("cluster: the mesh has " + std::to_string(numRanks) + " ranks, but there are " +
                std::to_string(count) + " GPUs");
  using Figures = Cluster::Figures;
  for (int device = 0; device < (isGpu() ? numRanks : count); ++device)
    for (double Figures::*figure :
         {&Figures::flops64, &Figures::flops32, &Figures::flops16, &Figures::memoryBytes,
          &Figures::memoryBandwidth, &Figures::cacheBandwidth, &Figures::operations})
      figures.*figure = std::min(figures.*figure, cluster.devices[device].figures.*figure);
  if (isGpu())
    return;
  // A rank's threads are on one node.
  share = static_cast<double>(count) / std::max<double>(numRanks, cluster.nodes.size());
  share = share > 1 ? std::floor(share) : share;
}

int CostModel::getDevice(int rank) const {
  return isGpu() ? rank : static_cast<int>(rank * std::ssize(cluster.devices) / numRanks);
}

int64_t CostModel::getMemoryBytes() const {
  return static_cast<int64_t>(
      std::min(figures.memoryBytes * (isGpu() ? 1 - gpuReservedShare : share), 0x1p62));
}

double CostModel::getFlops(proto::DType dtype, bool tf32) const {
  if (dtype == proto::F64)
    return figures.flops64;
  if (!isGpu())
    return dtype == proto::BF16 ? figures.flops16 : figures.flops32;
  return dtype != proto::F32 ? figures.flops16 : tf32 ? figures.flops16 / 2 : figures.flops32;
}

double CostModel::getTrafficSeconds(double bytes) const {
  if (isGpu())
    return bytes / figures.memoryBandwidth / gpuMemoryEfficiency;
  double missed = bytes / (bytes + cpuCacheBytes);
  return bytes * (missed / figures.memoryBandwidth + (1 - missed) / figures.cacheBandwidth);
}

double CostModel::getSpeedUp(double serialSeconds) const {
  if (share <= 1 || serialSeconds <= 0)
    return std::min(share, 1.0);
  double divided = serialSeconds / (1 + (share - 1) * cpuThreadEfficiency) + cpuForkSeconds;
  return std::max(serialSeconds / divided, 1.0);
}

double CostModel::getSeconds(const Matmul &matmul) const {
  auto [dtype, batch, m, n, k, tf32] = matmul;
  auto width = static_cast<double>(getByteWidth(dtype));
  double traffic = getTrafficSeconds(batch * (m * k + k * n + m * n) * width);
  if (!isGpu()) {
    // 16-bit operands are converted on the way, or else multiplied twice as fast as they are
    // packed.
    double packing = cpuPackingFlops * (width == 2 ? 2 : 1);
    double flops = 2 * m * n * k + packing * (m * k + k * n) + cpuPackingFlops * m * n;
    // Prefetching hides about half of the traffic.
    double seconds = batch * (cpuCallSeconds + flops / getFlops(dtype, tf32)) + traffic / 2;
    return seconds / getSpeedUp(seconds);
  }
  double tiles = batch * std::ceil(m / gpuTile) * std::ceil(n / gpuTile);
  // With less than a wave the library takes smaller tiles, or divides k.
  double waves = tiles < gpuWave ? std::sqrt(tiles / gpuWave) : roundUp(tiles / gpuWave, 0.5);
  double flops = 2 * waves * gpuWave * gpuTile * gpuTile * (k + 64);
  bool isAligned = std::fmod(n * width, 16) == 0 && std::fmod(k * width, 16) == 0;
  double efficiency = gpuMatmulEfficiency * (isAligned || width > 2 ? 1 : 0.4);
  return gpuLaunchSeconds + std::max(flops / getFlops(dtype, tf32) / efficiency, traffic);
}

double CostModel::getSeconds(const Attention &attention) const {
  auto [dtype, heads, queries, keys, keyWidth, valueWidth, isCausal, isGradient] = attention;
  // Whole blocks along the diagonal are computed.
  double attended = isCausal ? std::min(keys, (keys + (isGpu() ? gpuTile : 64)) / 2) : keys;
  double scores = heads * queries * attended;
  double flops = 2 * scores * (isGradient ? 3 * keyWidth + 2 * valueWidth : keyWidth + valueWidth);
  if (isGpu())
    return gpuLaunchSeconds + flops / getFlops(dtype, false) / gpuAttentionEfficiency;
  double operations = scores * cpuScoreOperations + heads * queries * keyWidth * cpuQueryOperations;
  double seconds = flops * cpuAttentionFactor / getFlops(dtype, false) +
                   operations * (isGradient ? 2 : 1) / figures.operations;
  return seconds / getSpeedUp(seconds);
}

double CostModel::getKernelSeconds(double bytes, double operations) const {
  if (isGpu())
    return gpuLaunchSeconds + std::max(getTrafficSeconds(bytes), operations / figures.operations);
  double seconds =
      cpuCallSeconds + std::hypot(getTrafficSeconds(bytes), operations / figures.operations);
  return seconds / getSpeedUp(seconds);
}

CostModel::Route CostModel::getRoute(std::span<const int> ranks) const {
  Route route{static_cast<int>(ranks.size())};
  std::map<int, int> members;
  for (int rank : ranks)
    ++members[cluster.devices[getDevice(rank)].node];
  route.nodes = static_cast<int>(members.size());
  int ways = isGpu() ? std::ranges::min(llvm::make_second_range(members)) : 1;
  for (int i = 0; i < route.size && route.size > 1; ++i) {
    int from = getDevice(ranks[i]), to = getDevice(ranks[(i + 1) % route.size]);
    bool leaves = cluster.devices[from].node != cluster.devices[to].node;
    Cluster::Link link = cluster.getLink(from, to);
    route.ringBandwidth = std::min(route.ringBandwidth, link.bandwidth * (leaves ? ways : 1));
    route.latency +=
        link.latency.value_or(leaves ? cluster.ring.inter : cluster.ring.intra) / route.size;
    if (i > 0)
      route.directBandwidth =
          std::min(route.directBandwidth, cluster.getLink(getDevice(ranks[0]), from).bandwidth);
  }
  return route;
}

double CostModel::getSeconds(StepKind kind, const Route &route, double bytes) const {
  if (route.size < 2)
    return getKernelSeconds(2 * bytes, 0);
  double steps = route.size - 1, sent = bytes * steps / route.size;
  double latency = cluster.ring.base + (route.nodes > 1 ? cluster.switchLatency : 0);
  double seconds = 0;
  if (kind == StepKind::AllReduce) {
    double tree = cluster.tree.base + 2 * std::log2(route.nodes) * cluster.tree.inter +
                  2 * std::log2(route.size / route.nodes) * cluster.tree.intra;
    double ring = 2 * steps * route.latency;
    seconds = (isGpu() ? std::min(ring, tree) : ring) + 2 * sent / route.ringBandwidth;
  } else if (kind == StepKind::AllGather || kind == StepKind::ReduceScatter) {
    seconds = steps * route.latency + sent / route.ringBandwidth;
  } else {
    seconds = route.latency + (kind == StepKind::AllToAll ? sent : bytes) / route.directBandwidth;
  }
  return (latency + seconds) / std::min(share, 1.0);
}

} // namespace autopar
