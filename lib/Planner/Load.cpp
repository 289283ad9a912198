#include "Load.h"

#include <cmath>

namespace autopar {

/// How often the kernels of a pass go over the activations around its matmuls.
constexpr double passesOverActivations = 1.5;
/// The share of tensor parallelism's collectives that runs beside matmuls on a GPU.
constexpr double overlappedSums = 0.5;

/// The largest share that a rank gets of a factor.
static double getShare(int64_t size, int64_t ranks) {
  return static_cast<double>(llvm::divideCeilSigned(size, ranks)) / static_cast<double>(size);
}

double LoadModel::getContextSeconds(const Profile::Attention &attention, double share) const {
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

void LoadModel::addExperts(const Profile::Experts &experts, double share, Load &load) const {
  auto [dtype, count, tokens, rows, n, k, inner, width, factor] = experts;
  double held = static_cast<double>(count) * getShare(count, mesh.experts);
  double m = std::max(rows * share * mesh.experts / static_cast<double>(count), 1.0);
  n = std::ceil(n * worker.tensor.getShare(factor));
  inner = std::ceil(inner * worker.tensor.getShare(factor));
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

Load LoadModel::getLoad(const Profile::Piece &piece, const Candidate &candidate) const {
  double rows = static_cast<double>(llvm::divideCeilSigned(worker.rows, candidate.microBatches)) /
                static_cast<double>(profile.rows) *
                worker.context.getShare(profile.length > 1 ? profile.length : mesh.context << 10);
  double split = worker.tensor.getShare(piece.factor);
  double replicated = candidate.sequenceParallel != 0 ? 1.0 / mesh.tensor : 1;
  Load load{.pieces = 1};
  for (auto [dtype, m, n, k, factor] : piece.matmuls) {
    m *= rows;
    n = std::ceil(n * worker.tensor.getShare(factor));
    // The compiler pads a GPU's matmuls to aligned sizes.
    auto pad = [&](double size) { return cost.isGpu() ? std::ceil(size / 8) * 8 : size; };
    auto multiply = [&](double a, double b, double c) {
      return cost.getSeconds(CostModel::Matmul{dtype, 1, a, pad(b), pad(c), given.tf32()});
    };
    load.forward += multiply(m, n, k);
    load.backward += multiply(m, k, n) + multiply(k, n, m);
  }
  for (const Profile::Experts &own : piece.experts)
    addExperts(own, rows, load);
  for (const Profile::Attention &own : piece.attentions) {
    double share = rows * worker.tensor.getShare(own.factor);
    for (bool isGradient : {false, true})
      (isGradient ? load.backward : load.forward) += cost.getSeconds(
          CostModel::Attention{own.dtype, own.heads * share, own.queries, own.keys, own.keyWidth,
                               own.valueWidth, own.isCausal, isGradient});
    load.sums += getContextSeconds(own, share);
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

std::vector<double> estimateSpeeds(const proto::Strategy &given, const Profile &profile,
                                   const CostModel &cost) {
  Space::MeshChoice alone;
  Worker worker{.rows = llvm::divideCeilSigned(profile.rows, cost.getNumRanks())};
  std::vector<double> speeds;
  for (int kind = 0; kind < cost.getNumKinds(); ++kind) {
    CostModel own = cost.ofKind(kind);
    auto loads = llvm::map_to_vector(profile.kinds, [&](const Profile::Piece &piece) {
      return LoadModel{given, profile, alone, worker, own}.getLoad(piece, {});
    });
    double seconds = own.getKernelSeconds(0, 0);
    for (int piece : profile.pieces)
      seconds += loads[piece].forward + loads[piece].backward;
    speeds.push_back(1 / seconds);
  }
  return speeds;
}

} // namespace autopar
