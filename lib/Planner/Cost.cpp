#include "autopar/Planner/Cost.h"

#include "autopar/Core/Executable.h"
#include "autopar/Strategy/Targets.h"

#include <cmath>

namespace autopar {

// These figures of a GPU are typical ones. GpuConstants has those that are fitted.

/// What a kernel takes beyond its work. A step is a CUDA graph, so the host's calls add nothing.
constexpr double gpuLaunchSeconds = 3e-6;
/// A matmul is computed in square tiles, one on each multiprocessor at a time.
constexpr double gpuTile = 128;
/// A matmul with few tiles is divided along k, into at most this many parts.
constexpr int gpuMostSplits = 32;
/// Rows that are not aligned to 16 bytes get kernels for older tensor cores. Those reach this share
/// of the rate, and at most these FLOP/s on a multiprocessor.
constexpr double gpuMisalignedShare = 0.4, gpuMisalignedFlops = 1e12;
/// Attention's gradient has this many times the forward pass's work outside its matmuls.
constexpr double gpuGradientOverhead = 3;
constexpr double h100MultiprocessorFlops = 989e12 / 132;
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

CostModel::CostModel(const Cluster &cluster, int numRanks, const GpuConstants &gpu)
    : cluster(cluster), gpu(gpu),
      ranks(std::make_shared<RankDevices>(cluster, std::vector(numRanks, cluster.hasGpus()))),
      devices(&ranks->kinds.front()) {}

static std::vector<bool> findRanksOnGpus(const proto::Strategy &strategy) {
  Mesh mesh = Mesh::parse(strategy.mesh());
  std::vector<bool> flags(mesh.getNumRanks());
  for (int rank = 0; rank < mesh.getNumRanks(); ++rank)
    flags[rank] = isOnGpu(strategy, mesh, rank);
  return flags;
}

CostModel::CostModel(const Cluster &cluster, const proto::Strategy &strategy)
    : cluster(cluster), gpu(fittedGpuConstants),
      ranks(std::make_shared<RankDevices>(cluster, findRanksOnGpus(strategy))),
      devices(&ranks->kinds.front()) {}

CostModel CostModel::ofKind(int number) const {
  CostModel model = *this;
  model.devices = &ranks->kinds[number];
  return model;
}

std::vector<int>
CostModel::pickOneOfEachKind(const google::protobuf::RepeatedField<int32_t> &among) const {
  std::vector<int> picked;
  DenseSet<int> seen;
  for (int rank : among)
    if (seen.insert(getKind(rank)).second)
      picked.push_back(rank);
  return picked;
}

int64_t CostModel::getMemoryBytes() const {
  return static_cast<int64_t>(std::min(
      devices->figures.memoryBytes * (isGpu() ? 1 - gpuReservedShare : devices->count), 0x1p62));
}

double CostModel::getFlops(proto::DType dtype, bool tf32) const {
  if (dtype == proto::F64)
    return devices->figures.flops64;
  if (!isGpu())
    return dtype == proto::BF16 ? devices->figures.flops16 : devices->figures.flops32;
  return dtype != proto::F32 ? devices->figures.flops16
         : tf32              ? devices->figures.flops16 / 2
                             : devices->figures.flops32;
}

double CostModel::getPeakFlops(proto::DType dtype, bool tf32) const {
  double total = 0;
  for (auto [number, own] : llvm::enumerate(ranks->kinds))
    total += ofKind(static_cast<int>(number)).getFlops(dtype, tf32) * own.count * own.numRanks;
  return total;
}

double CostModel::getSustainedFlops(proto::DType dtype, bool tf32) const {
  return getFlops(dtype, tf32) * (1 - gpu.throttling * (1 - devices->figures.bestMatmulShare));
}

double CostModel::getTrafficSeconds(double bytes) const {
  if (isGpu())
    return bytes / devices->figures.memoryBandwidth / gpu.memoryShare;
  double missed = bytes / (bytes + cpuCacheBytes);
  return bytes * (missed / devices->figures.memoryBandwidth +
                  (1 - missed) / devices->figures.cacheBandwidth);
}

double CostModel::getSpeedUp(double serialSeconds) const {
  if (devices->count <= 1 || serialSeconds <= 0)
    return std::min(devices->count, 1.0);
  double divided =
      serialSeconds / (1 + (devices->count - 1) * cpuThreadEfficiency) + cpuForkSeconds;
  return std::max(serialSeconds / divided, 1.0);
}

double CostModel::getSeconds(const Matmul &matmul) const {
  auto [dtype, batch, m, n, k, tf32, extraBytes] = matmul;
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
  return getGpuSeconds(matmul, traffic + getTrafficSeconds(extraBytes));
}

double CostModel::getGpuSeconds(const Matmul &matmul, double trafficSeconds) const {
  auto [dtype, batch, m, n, k, tf32, extraBytes] = matmul;
  auto width = static_cast<double>(getByteWidth(dtype));
  double rate = getSustainedFlops(dtype, tf32) / devices->figures.multiprocessors;
  bool isAligned = std::fmod(n * width, 16) == 0 && std::fmod(k * width, 16) == 0;
  if (!isAligned && width <= 2)
    rate = std::min(gpuMisalignedShare * rate, gpuMisalignedFlops);
  double tiles = batch * std::ceil(m / gpuTile) * std::ceil(n / gpuTile), best = INFINITY;
  for (int splits = 1; splits <= gpuMostSplits; ++splits) {
    // The library has tiles of half the size too.
    double waves = roundUp(tiles * splits / devices->figures.multiprocessors, 0.5);
    double seconds = waves * 2 * gpuTile * gpuTile * (k / splits + gpu.tileDepth) / rate;
    double adding = splits > 1 ? getKernelSeconds(splits * batch * m * n * sizeof(float), 0) : 0;
    best = std::min(best, std::max(seconds, trafficSeconds) + adding);
    if (waves > gpuMostSplits)
      break;
  }
  return gpuLaunchSeconds + best;
}

double CostModel::getSeconds(const Attention &attention) const {
  auto [dtype, heads, queries, keys, keyWidth, valueWidth, isCausal, isGradient] = attention;
  // Whole blocks along the diagonal are computed.
  double attended = isCausal ? std::min(keys, (keys + (isGpu() ? gpuTile : 64)) / 2) : keys;
  double scores = heads * queries * attended;
  double scoreFlops = 2 * (isGradient ? 3 * keyWidth + 2 * valueWidth : keyWidth + valueWidth);
  if (isGpu()) {
    double overhead = isGradient ? gpuGradientOverhead : 1;
    // The softmax costs fewer FLOPs where the tensor cores are slower than an H100's.
    double softmax =
        gpu.scoreFlops * std::min(getFlops(dtype, false) / devices->figures.multiprocessors /
                                      h100MultiprocessorFlops,
                                  1.0);
    return gpuLaunchSeconds + (scores + heads * queries * overhead * gpu.queryKeys) *
                                  (scoreFlops + overhead * softmax) /
                                  getSustainedFlops(dtype, false);
  }
  double flops = scores * scoreFlops;
  double operations = scores * cpuScoreOperations + heads * queries * keyWidth * cpuQueryOperations;
  double seconds = flops * cpuAttentionFactor / getFlops(dtype, false) +
                   operations * (isGradient ? 2 : 1) / devices->figures.operations;
  return seconds / getSpeedUp(seconds);
}

double CostModel::getKernelSeconds(double bytes, double operations) const {
  if (isGpu())
    return gpuLaunchSeconds +
           std::max(getTrafficSeconds(bytes), operations / devices->figures.operations);
  double seconds = cpuCallSeconds +
                   std::hypot(getTrafficSeconds(bytes), operations / devices->figures.operations);
  return seconds / getSpeedUp(seconds);
}

CostModel::Route CostModel::getRoute(std::span<const int> group) const {
  Route route{static_cast<int>(group.size())};
  std::map<int, int> members;
  for (int rank : group)
    ++members[cluster.devices[getDevice(rank)].node];
  route.nodes = static_cast<int>(members.size());
  auto isOnGpu = [&](int device) { return cluster.devices[device].isGpu; };
  bool hasOnlyGpus = llvm::all_of(group, [&](int rank) { return isOnGpu(getDevice(rank)); });
  route.isMixed =
      !hasOnlyGpus && llvm::any_of(group, [&](int rank) { return isOnGpu(getDevice(rank)); });
  int ways = hasOnlyGpus ? std::ranges::min(llvm::make_second_range(members)) : 1;
  auto getLink = [&](int from, int to) {
    Cluster::Link link = cluster.getLink(from, to);
    if (isOnGpu(from) && isOnGpu(to))
      link.bandwidth *= cluster.devices[from].node == cluster.devices[to].node ? gpu.intraLinkShare
                                                                               : gpu.interLinkShare;
    return link;
  };
  for (int i = 0; i < route.size && route.size > 1; ++i) {
    int from = getDevice(group[i]), to = getDevice(group[(i + 1) % route.size]);
    bool leaves = cluster.devices[from].node != cluster.devices[to].node;
    Cluster::Link link = getLink(from, to);
    route.ringBandwidth = std::min(route.ringBandwidth, link.bandwidth * (leaves ? ways : 1));
    route.latency +=
        link.latency.value_or(leaves ? cluster.ring.inter : cluster.ring.intra) / route.size;
    if (i > 0)
      route.directBandwidth =
          std::min(route.directBandwidth, getLink(getDevice(group[0]), from).bandwidth);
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
    double transfer = 2 * sent / route.ringBandwidth;
    // A GPU sends the switch all its data, and then its own shard of the sum.
    if (cluster.switchReduces && route.nodes == 1)
      transfer = std::min(transfer, (bytes + bytes / route.size) / route.ringBandwidth *
                                        gpu.intraLinkShare / gpu.switchShare);
    seconds = (isGpu() ? std::min(ring, tree) : ring) + transfer;
  } else if (kind == StepKind::AllGather || kind == StepKind::ReduceScatter) {
    seconds = steps * route.latency + sent / route.ringBandwidth;
  } else {
    seconds = route.latency + (kind == StepKind::AllToAll ? sent : bytes) / route.directBandwidth;
  }
  return (latency + seconds) / std::min(devices->count, 1.0);
}

} // namespace autopar
