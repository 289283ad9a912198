#include "Import/Onnx/Node.h"

namespace autopar::onnx {

namespace {
/// The inputs and attributes of both losses. The classes of `scores` are last.
struct Classification {
  explicit Classification(Node &node)
      : scores(node.floats(0)), labels(node.indices(1)),
        ignored(node.getInt("ignore_index", INT64_MIN)),
        reduction(
            *ap::symbolizeLossReduction(node.getChoice("reduction", {"mean", "sum", "none"}))) {
    require(scores.rank() >= 2, "it needs scores with a batch and classes");
    scores = moveLast(scores, 1);
    requireShape(labels, scores.shape().drop_back(), "the tensor of labels");
    if (!node.has(2))
      return;
    weights = node.floats(2);
    requireShape(weights, scores.shape().back(), "the list of weights");
  }

  Type getLossType() const {
    bool isReduced = reduction != ap::LossReduction::None;
    return scores.type().clone(isReduced ? ArrayRef<int64_t>() : labels.shape());
  }
  Tensor getLikelihoodLoss(Value logarithms) const {
    return scores.make<ap::NllLossOp>(getLossType(), reduction, logarithms, labels, weights,
                                      ignored);
  }

  Tensor scores, labels, weights;
  int64_t ignored;
  ap::LossReduction reduction;
};
} // namespace

static Tensor lowerCrossEntropy(Node &node) {
  Classification task(node);
  const Tensor &scores = task.scores;
  node.setOutput(1, computeLogSoftmax(node.floats(0), 1));
  if (task.weights || node.isUsed(1))
    return task.getLikelihoodLoss(computeLogSoftmax(scores, scores.rank() - 1));
  return scores.make<ap::CrossEntropyOp>(task.getLossType(), task.reduction, scores, task.labels,
                                         task.ignored);
}

void addLosses(Lowerings &table) {
  table["SoftmaxCrossEntropyLoss"] = lowerCrossEntropy;
  table["NegativeLogLikelihoodLoss"] = [](Node &node) {
    Classification task(node);
    return task.getLikelihoodLoss(task.scores);
  };
}

} // namespace autopar::onnx
