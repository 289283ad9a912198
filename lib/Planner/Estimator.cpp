#include "Estimator.h"

#include <cmath>

namespace autopar {

/// How often the kernels of a pass go over the activations around its matmuls.
constexpr double passesOverActivations = 1.5;
/// The share of tensor parallelism's collectives that runs beside matmuls on a GPU.
constexpr double overlappedSums = 0.5;
/// The share of the forward pass that activation checkpointing repeats. No gradient needs the
/// result of a block's last matmul, and the head is no block.
constexpr double repeatedWork = 0.7;
/// What the weights' gradients need, as a share of the activations that a block saves.
constexpr double keptForWeights = 0.8;

/// The largest share that a rank gets of a factor.
static double getShare(int64_t size, int64_t ranks) {
  return static_cast<double>(llvm::divideCeilSigned(size, ranks)) / static_cast<double>(size);
}

double Estimator::getContextSeconds(const Profile::Attention &attention,
                                    const Space::MeshChoice &mesh, double share) const {
  if (mesh.context == 1)
    return 0;
  auto travel = [&](StepKind kind, double bytes) {
    return cost.getSeconds(kind, mesh.contextRoute, bytes * share / 2);
  };
  // Keys and values are gathered twice, and their gradients return. A ring moves as much.
  double gather = 6 * travel(StepKind::AllGather, attention.keyBytes * mesh.context);
  double heads = 4 * (travel(StepKind::AllToAll, attention.queryBytes) +
                      travel(StepKind::AllToAll, attention.keyBytes));
  bool hasHeads = attention.heads >= static_cast<double>(profile.rows * mesh.tensor * mesh.context);
  const std::string &form = given.context_parallel();
  return !hasHeads || form == "gather" || form == "ring" ? gather
         : form == "heads"                               ? heads
                                                         : std::min(gather, heads);
}

void Estimator::addExperts(const Profile::Experts &experts, const Space::MeshChoice &mesh,
                           double share, Load &load) const {
  auto [dtype, count, tokens, rows, n, k, inner, width, factor] = experts;
  double held = static_cast<double>(count) * getShare(count, mesh.experts);
  double m = std::max(rows * share * mesh.experts / static_cast<double>(count), 1.0);
  n = std::ceil(n * getShare(factor, mesh.tensor));
  inner = std::ceil(inner * getShare(factor, mesh.tensor));
  auto multiply = [&](double a, double b, double c) {
    return a * b * c > 0 ? cost.getSeconds(CostModel::Matmul{dtype, held, a, b, c, given.tf32()})
                         : 0;
  };
  auto bytes = static_cast<double>(getByteWidth(dtype));
  double gathered = tokens * share * mesh.experts,
         buffers = held * m * (k + n + inner + width) * bytes;
  double streaming = cost.getKernelSeconds(buffers + gathered * width * 4, 0);
  load.forward += multiply(m, n, k) + multiply(m, width, inner) + streaming;
  // The first matmul is repeated.
  load.backward += multiply(m, n, k) + multiply(m, k, n) + multiply(k, n, m) +
                   multiply(m, inner, width) + multiply(inner, width, m) + 2 * streaming;
  // The tokens are gathered twice, and their gradient returns. So do the results and theirs.
  if (mesh.experts > 1)
    load.sums +=
        3 * cost.getSeconds(StepKind::AllGather, mesh.expertRoute, gathered * k * bytes) +
        2 * cost.getSeconds(StepKind::AllGather, mesh.expertRoute, gathered * width * bytes);
  load.mostForExperts =
      std::max(load.mostForExperts, gathered * (k * (2 * bytes + 4) + width * bytes) +
                                        (cost.isGpu() ? 2.5 * buffers : 0));
}

Estimator::Load Estimator::getLoad(const Profile::Piece &piece, const Candidate &candidate) const {
  const Space::MeshChoice &mesh = space.getMesh(candidate);
  double rows = getShare(profile.rows, int64_t{mesh.data} * candidate.microBatches) *
                getShare(profile.length > 1 ? profile.length : mesh.context, mesh.context);
  double split = getShare(piece.factor, mesh.tensor);
  double replicated = candidate.sequenceParallel != 0 ? 1.0 / mesh.tensor : 1;
  Load load{.pieces = 1};
  for (auto [dtype, m, n, k, factor] : piece.matmuls) {
    m *= rows;
    n = std::ceil(n * getShare(factor, mesh.tensor));
    // The compiler pads a GPU's matmuls to aligned sizes.
    auto pad = [&](double size) { return cost.isGpu() ? std::ceil(size / 8) * 8 : size; };
    auto multiply = [&](double a, double b, double c) {
      return cost.getSeconds(CostModel::Matmul{dtype, 1, a, pad(b), pad(c), given.tf32()});
    };
    load.forward += multiply(m, n, k);
    load.backward += multiply(m, k, n) + multiply(k, n, m);
  }
  for (const Profile::Experts &own : piece.experts)
    addExperts(own, mesh, rows, load);
  for (const Profile::Attention &own : piece.attentions) {
    double share = rows * getShare(own.factor, mesh.tensor);
    for (bool isGradient : {false, true})
      (isGradient ? load.backward : load.forward) += cost.getSeconds(
          CostModel::Attention{own.dtype, own.heads * share, own.queries, own.keys, own.keyWidth,
                               own.valueWidth, own.isCausal, isGradient});
    load.sums += getContextSeconds(own, mesh, share);
  }
  double activations =
      rows * (piece.activations.replicated * replicated + piece.activations.split * split);
  auto kernels = static_cast<double>(2 * piece.matmuls.size() + 1);
  double streaming =
      kernels * cost.getKernelSeconds(passesOverActivations * activations / kernels, 0);
  load.forward += streaming;
  load.backward = given.has_optimizer() ? load.backward + 2 * streaming : 0;
  // Sequence parallelism gathers once more, and starts twice as many collectives.
  double contextAndExperts = load.sums;
  for (double bytes : piece.sums)
    if (mesh.tensor > 1)
      load.sums += candidate.sequenceParallel != 0
                       ? 2.25 * cost.getSeconds(StepKind::AllGather, mesh.tensorRoute, bytes * rows)
                       : cost.getSeconds(StepKind::AllReduce, mesh.tensorRoute, bytes * rows);
  if (cost.isGpu())
    load.sums -=
        (1 - cost.getInterference()) *
        std::min(overlappedSums * (load.sums - contextAndExperts), load.forward + load.backward);
  (piece.isBlock ? load.inBlocks : load.elsewhere) = load.mostActivations = activations;
  load.outputs = load.mostOutput = piece.isBlock ? piece.output * rows * replicated : 0;
  for (auto [own, all] : llvm::zip_equal(load.weights, piece.weights)) {
    double held = &own == &load.weights[Profile::Stacked] && !piece.experts.empty()
                      ? getShare(piece.experts.front().count, mesh.experts)
                      : 1;
    own.trained = held * (all.trained.replicated + all.trained.split * split);
    own.frozen = held * (all.frozen.replicated + all.frozen.split * split);
    own.most = own.trained + own.frozen;
  }
  return load;
}

const std::vector<std::map<int, int>> &Estimator::getStages(const PipelineShape &shape) {
  auto [entry, isNew] =
      stages.try_emplace({shape.kind, shape.stages, shape.chunksPerStage}, shape.stages);
  if (!isNew)
    return entry->second;
  // A piece goes to the chunk in whose even share of the FLOPs its middle lies.
  double total = 1, before = 0;
  for (int kind : profile.pieces)
    total += profile.kinds[kind].flops;
  for (int kind : profile.pieces) {
    double flops = profile.kinds[kind].flops;
    auto chunk = static_cast<int>((before + flops / 2) / total * shape.getNumChunks());
    ++entry->second[shape.getStage(std::min(chunk, shape.getNumChunks() - 1))][kind];
    before += flops;
  }
  return entry->second;
}

const std::vector<Estimator::Load> &Estimator::getLoads(const Candidate &candidate) {
  Candidate key = candidate;
  key.stage = key.recomputedQuarters = 0;
  auto [entry, isNew] = loads.try_emplace(key);
  if (!isNew)
    return entry->second;
  auto ofKinds =
      llvm::map_to_vector(profile.kinds, [&](const auto &piece) { return getLoad(piece, key); });
  const Space::ScheduleChoice &schedule = space.getSchedule(key);
  for (const auto &counts :
       getStages({schedule.kind, space.getMesh(key).stages, schedule.chunks})) {
    Load &sum = entry->second.emplace_back();
    for (auto [kind, count] : counts) {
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

double Estimator::getStateBytes(const Load::Weights &weights, int shards, int stage) const {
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

double Estimator::getPeakBytes(const Load &load, const Candidate &candidate, int stage) const {
  const Space::MeshChoice &mesh = space.getMesh(candidate);
  double bytes = 2 * load.mostActivations + load.mostForExperts;
  for (auto [weights, replicas] : llvm::zip_equal(load.weights, mesh.replicas))
    bytes += getStateBytes(weights, replicas.shards, candidate.stage);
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

std::pair<double, double> Estimator::getStateSeconds(const Load &load,
                                                     const Candidate &candidate) const {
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
    shards += candidate.stage >= 1 ? own / replicas.shards : own;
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
    double hidden = cost.isGpu() ? std::min(ofSeconds * seconds, ofWork * work) : 0;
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

Estimate Estimator::estimate(const Candidate &candidate) {
  const Space::MeshChoice &mesh = space.getMesh(candidate);
  const Space::ScheduleChoice &schedule = space.getSchedule(candidate);
  double recomputed = candidate.recomputedQuarters / 4.0;
  double slowest = 0, all = 0, mostOnce = 0, output = 0, slowestSweep = 0, allSweeps = 0;
  Estimate result;
  for (auto [stage, load] : llvm::enumerate(getLoads(candidate))) {
    auto [each, once] = getStateSeconds(load, candidate);
    each += load.forward * (1 + repeatedWork * recomputed) + load.backward +
            load.sums * (1 + recomputed / 2);
    slowest = std::max(slowest, each);
    all += each;
    double sweep = profile.sweepShare * (load.forward + load.sums / 2);
    slowestSweep = std::max(slowestSweep, sweep);
    allSweeps += sweep;
    mostOnce = std::max(mostOnce, once);
    output = std::max(output, load.mostOutput);
    result.peakBytes =
        std::max(result.peakBytes, getPeakBytes(load, candidate, static_cast<int>(stage)));
  }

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
    result.seconds += 2 * cost.getSeconds(StepKind::Exchange, mesh.stageRoute, output) *
                      (mesh.stages - 1 + candidate.microBatches * schedule.chunks / 2.0);
  return result;
}

} // namespace autopar
