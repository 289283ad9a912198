#include "Estimator.h"

#include "autopar/Strategy/Targets.h"

#include <cmath>

namespace autopar {

/// The share of the forward pass that activation checkpointing repeats. No gradient needs the
/// result of a block's last matmul, and the head is no block.
constexpr double repeatedWork = 0.7;
/// What the weights' gradients need, as a share of the activations that a block saves.
constexpr double keptForWeights = 0.8;

Estimator::Estimator(const proto::Strategy &given, const Profile &profile, const Space &space,
                     const CostModel &cost, const MemoryLimit &limit)
    : given(given), profile(profile), space(space) {
  for (int kind = 0; kind < cost.getNumKinds(); ++kind) {
    costs.push_back(cost.ofKind(kind));
    limits.push_back(static_cast<double>(limit.get(costs.back().getMemoryBytes())));
  }
}

/// The number of equal shards of which a worker's would be one.
static double countShards(const Space::MeshChoice::Replicas &replicas, const Worker &worker) {
  return replicas.shards > 1 ? std::max(replicas.shards / worker.shardScale, 1.0) : 1;
}

const std::vector<std::map<int, int>> &Estimator::getStages(const PipelineShape &shape,
                                                            const std::vector<double> &shares) {
  auto [entry, isNew] =
      stages.try_emplace({shape.kind, shares, shape.chunksPerStage}, shape.stages);
  if (!isNew)
    return entry->second;
  // A piece goes to the chunk in whose share of the FLOPs its middle lies.
  double total = 1, before = 0, end = shares.front();
  for (int kind : profile.pieces)
    total += profile.kinds[kind].flops;
  for (int chunk = 0; int kind : profile.pieces) {
    double flops = profile.kinds[kind].flops;
    while (chunk + 1 < shape.getNumChunks() &&
           (before + flops / 2) / total * shape.getNumChunks() >= end)
      end += shares[shape.getStage(++chunk)];
    ++entry->second[shape.getStage(chunk)][kind];
    before += flops;
  }
  return entry->second;
}

const std::vector<Load> &Estimator::getLoads(const Candidate &candidate) {
  Candidate key = candidate;
  key.stage = key.recomputedQuarters = 0;
  auto [entry, isNew] = loads.try_emplace(key);
  if (!isNew)
    return entry->second;
  const Space::MeshChoice &mesh = space.getMesh(key);
  const Space::ScheduleChoice &schedule = space.getSchedule(key);
  const auto &counts = getStages({schedule.kind, mesh.stages, schedule.chunks}, mesh.stageShares);
  // Workers that differ only in their stage share the loads of the pieces.
  std::map<Worker, SmallVector<Load, 0>> ofWorkers;
  for (Worker worker : mesh.workers) {
    int stage = std::exchange(worker.stage, 0);
    auto &ofKinds = ofWorkers[worker];
    if (ofKinds.empty())
      for (const Profile::Piece &piece : profile.kinds)
        ofKinds.push_back(
            LoadModel{given, profile, mesh, worker, costs[worker.kind]}.getLoad(piece, key));
    Load &sum = entry->second.emplace_back();
    for (auto [kind, count] : counts[stage]) {
      for (double Load::*part : {&Load::forward, &Load::backward, &Load::sums, &Load::inBlocks,
                                 &Load::elsewhere, &Load::outputs, &Load::pieces})
        sum.*part += count * ofKinds[kind].*part;
      for (double Load::*most : {&Load::mostActivations, &Load::mostForExperts, &Load::mostOutput})
        sum.*most = std::max(sum.*most, ofKinds[kind].*most);
      for (auto [all, own] : llvm::zip_equal(sum.weights, ofKinds[kind].weights))
        all = {all.trained + count * own.trained, all.frozen + count * own.frozen,
               std::max(all.most, own.most)};
    }
  }
  return entry->second;
}

double Estimator::getStateBytes(const Load::Weights &weights, double shards, int stage) const {
  auto sharded = [&](int from) { return stage >= from ? 1.0 / shards : 1; };
  double wide = std::max(profile.weightBytes, 4.0), all = weights.trained + weights.frozen;
  double bytes = all * profile.weightBytes * sharded(given.amp().level() == "o2" ? 1 : 3) +
                 weights.trained * wide * (sharded(2) + profile.moments * sharded(1));
  if (given.optimizer().master_weights() && profile.weightBytes < wide)
    bytes += weights.trained * wide * sharded(1);
  // Gathered copies, or those in 16 bits.
  double copied = given.has_amp() ? 2 : profile.weightBytes;
  if (stage == 3)
    bytes += 2 * weights.most * copied;
  else if (given.has_amp())
    bytes += all * copied;
  return bytes + (stage >= 2 ? 2 * wide : copied) * weights.most;
}

double Estimator::getPeakBytes(const Load &load, const Candidate &candidate,
                               const Worker &worker) const {
  int stage = worker.stage;
  const Space::MeshChoice &mesh = space.getMesh(candidate);
  double bytes = 2 * load.mostActivations + load.mostForExperts;
  for (auto [weights, replicas] : llvm::zip_equal(load.weights, mesh.replicas))
    bytes += getStateBytes(weights, countShards(replicas, worker), candidate.stage);
  if (!given.has_optimizer())
    return bytes;

  const Space::ScheduleChoice &schedule = space.getSchedule(candidate);
  double inFlight =
      mesh.stages - (schedule.kind == ScheduleKind::OneForwardOneBackward ? stage : 0);
  if (schedule.kind == ScheduleKind::Interleaved)
    inFlight += (mesh.stages - 1.0 - 2 * stage) / schedule.chunks;
  if (schedule.kind == ScheduleKind::GPipe || inFlight > candidate.microBatches)
    inFlight = candidate.microBatches;
  double recomputed = candidate.recomputedQuarters / 4.0;
  double kept = (1 - recomputed) * load.inBlocks + recomputed * load.outputs + load.elsewhere;
  if (!PipelineShape{schedule.kind}.hasWeightsTasks())
    return bytes + std::max(inFlight, 1.0) * kept;
  // A weight's gradient that comes late keeps its input, even a recomputed one, and the gradient of
  // its result.
  return bytes + std::max(inFlight, 1.0) * std::max(kept, keptForWeights * load.inBlocks) +
         load.inBlocks / schedule.chunks;
}

std::pair<double, double> Estimator::getStateSeconds(const Load &load, const Candidate &candidate,
                                                     const Worker &worker) const {
  const CostModel &cost = costs[worker.kind];
  const Space::MeshChoice &mesh = space.getMesh(candidate);
  // The bytes of the gradients, and of the rank's shards of them.
  double gradients = 0, shards = 0, scatter = 0, gather = 0;
  for (auto [weights, replicas] : llvm::zip_equal(load.weights, mesh.replicas)) {
    double own = weights.trained * std::max(profile.weightBytes, 4.0);
    // On a GPU, ZeRO makes one call for each block.
    double count = cost.isGpu() && candidate.stage > 0 ? load.pieces : own / (32 << 20);
    count = std::max(count, 1.0);
    auto pass = [&](double bytes) {
      return replicas.route.size == 1 || weights.most == 0
                 ? 0
                 : count * cost.getSeconds(StepKind::AllGather, replicas.route, bytes / count);
    };
    gradients += own;
    shards += candidate.stage >= 1 ? own / countShards(replicas, worker) : own;
    scatter += pass(own);
    gather +=
        pass((weights.trained + weights.frozen) * (given.has_amp() ? 2 : profile.weightBytes));
  }
  double each = (candidate.stage >= 2 ? scatter : 0) + (candidate.stage == 3 ? 2 * gather : 0);
  double once = candidate.stage == 0 ? 2 * scatter : candidate.stage == 1 ? scatter : 0;
  // A GPU hides most of them behind the computation beside which they are started, and slows that.
  // The collectives of activations share their stream, so the next of those waits for them.
  auto [ofSeconds, ofWork] = load.sums > 0 ? std::pair(0.65, 0.2) : std::pair(0.9, 0.8);
  auto expose = [&](double seconds, double work) {
    double hidden =
        cost.isGpu() && !isMixed(given) ? std::min(ofSeconds * seconds, ofWork * work) : 0;
    return seconds - hidden * (1 - cost.getInterference());
  };
  each = expose(each, candidate.stage == 3 ? load.forward + load.backward : load.backward);
  if (candidate.microBatches == 1)
    once = expose(once, load.backward);
  if (candidate.stage == 1 || candidate.stage == 2)
    once += gather;

  if (candidate.microBatches > 1)
    each += cost.getKernelSeconds(3 * (candidate.stage >= 2 ? shards : gradients), 0);
  once += cost.getKernelSeconds((3 + 2 * profile.moments) * shards, 0);
  return {each, once};
}

Estimate Estimator::estimate(Candidate candidate) {
  // CPUs and GPUs always divide the update.
  if (isMixed(given) && given.has_optimizer())
    candidate.stage = std::max(candidate.stage, 1);
  const Space::MeshChoice &mesh = space.getMesh(candidate);
  const Space::ScheduleChoice &schedule = space.getSchedule(candidate);
  double recomputed = candidate.recomputedQuarters / 4.0;
  // A stage takes as long as its slowest worker.
  SmallVector<double> tasks(mesh.stages), sweeps(mesh.stages);
  double mostOnce = 0, output = 0;
  Estimate result;
  for (auto [worker, load] : llvm::zip_equal(mesh.workers, getLoads(candidate))) {
    auto [each, once] = getStateSeconds(load, candidate, worker);
    each += load.forward * (1 + repeatedWork * recomputed) + load.backward +
            load.sums * (1 + recomputed / 2);
    tasks[worker.stage] = std::max(tasks[worker.stage], each);
    sweeps[worker.stage] =
        std::max(sweeps[worker.stage], profile.sweepShare * (load.forward + load.sums / 2));
    mostOnce = std::max(mostOnce, once);
    output = std::max(output, load.mostOutput);
    if (double bytes = getPeakBytes(load, candidate, worker), limit = limits[worker.kind];
        bytes / limit >= result.peakBytes / result.limit)
      std::tie(result.peakBytes, result.limit) = std::pair(bytes, limit);
  }
  double slowest = std::ranges::max(tasks), all = llvm::sum_of(tasks);
  double slowestSweep = std::ranges::max(sweeps), allSweeps = llvm::sum_of(sweeps);

  // The share of the other stages' time for one micro-batch that a stage spends idle.
  bool isSplit = PipelineShape{schedule.kind}.hasWeightsTasks();
  double idle = (isSplit ? 1 / 3.0 : 1) / schedule.chunks;
  // With few micro-batches, one of them on its way through all stages is what takes longest.
  result.seconds =
      mostOnce + std::max(candidate.microBatches * slowest + idle * (all - slowest),
                          (isSplit && candidate.microBatches > 1 ? 2 / 3.0 : 1) * all +
                              (candidate.microBatches - 1) * slowest / schedule.chunks);
  if (candidate.microBatches > 1)
    result.seconds +=
        candidate.microBatches * slowestSweep + (allSweeps - slowestSweep) / schedule.chunks;
  if (mesh.stages > 1)
    result.seconds += 2 * costs.front().getSeconds(StepKind::Exchange, mesh.stageRoute, output) *
                      (mesh.stages - 1 + candidate.microBatches * schedule.chunks / 2.0);
  return result;
}

} // namespace autopar
