#include "autopar/Planner/RankDevices.h"

#include "autopar/Support/Error.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

namespace autopar {

using Figures = Cluster::Figures;

constexpr std::array allFigures{
    &Figures::flops64,     &Figures::flops32,         &Figures::flops16,
    &Figures::memoryBytes, &Figures::memoryBandwidth, &Figures::cacheBandwidth,
    &Figures::operations,  &Figures::multiprocessors, &Figures::bestMatmulShare};
/// Measured figures never agree exactly. Those in one step of this ratio count as equal.
constexpr double gradeStep = 1.05;

using Grade = std::pair<bool, std::array<double, allFigures.size()>>;

static Grade getGrade(bool isGpu, const Figures &figures) {
  Grade grade{isGpu, {}};
  for (size_t i = 0; i < allFigures.size(); ++i)
    grade.second[i] = std::round(std::log(figures.*allFigures[i]) / std::log(gradeStep));
  return grade;
}

static void weaken(Figures &figures, const Figures &other) {
  for (double Figures::*figure : allFigures)
    figures.*figure = std::min(figures.*figure, other.*figure);
}

bool areAlike(const Cluster::Device &a, const Cluster::Device &b) {
  return getGrade(a.isGpu, a.figures) == getGrade(b.isGpu, b.figures);
}

RankDevices::RankDevices(const Cluster &cluster, const std::vector<bool> &isOnGpu) {
  std::vector<int> gpus, cores;
  std::set<int> nodesWithCores;
  for (int index = 0; const Cluster::Device &device : cluster.devices) {
    (device.isGpu ? gpus : cores).push_back(index++);
    if (!device.isGpu)
      nodesWithCores.insert(device.node);
  }
  int64_t onGpus = std::ranges::count(isOnGpu, true), onCpus = std::ssize(isOnGpu) - onGpus;
  if (onGpus > std::ssize(gpus))
    throw Error("cluster: the mesh has " + std::to_string(onGpus) +
                (onCpus > 0 ? " ranks on GPUs" : " ranks") + ", but there are " +
                std::to_string(gpus.size()) + " GPUs");
  // A rank's threads are on one node.
  double each = static_cast<double>(cores.size()) /
                static_cast<double>(std::max<int64_t>({onCpus, std::ssize(nodesWithCores), 1}));
  each = each > 1 ? std::floor(each) : each;

  std::map<Grade, int> numbers;
  int64_t nextGpu = 0, nextCpuRank = 0;
  for (bool isGpu : isOnGpu) {
    int64_t first = isGpu ? nextGpu++ : nextCpuRank++ * std::ssize(cores) / onCpus;
    deviceOf.push_back((isGpu ? gpus : cores)[first]);
    Kind own{isGpu, cluster.devices[deviceOf.back()].figures, isGpu ? 1 : each};
    for (int64_t core = first + 1;
         !isGpu && core < std::min(first + static_cast<int64_t>(each), std::ssize(cores)); ++core)
      weaken(own.figures, cluster.devices[cores[core]].figures);
    auto [entry, isNew] = numbers.try_emplace(getGrade(isGpu, own.figures), kinds.size());
    if (isNew)
      kinds.push_back(own);
    kindOf.push_back(entry->second);
    weaken(kinds[entry->second].figures, own.figures);
    ++kinds[entry->second].numRanks;
  }
}

} // namespace autopar
