#include "Import/Onnx/Node.h"

namespace autopar::onnx {

namespace {
/// What both losses take. The classes of `scores` are last.
struct Classification {
  explicit Classification(Node &node)
      : scores(node.floats(0)), labels(node.indices(1)),
        ignored(node.getInt("ignore_index", INT64_MIN)),
        reduction(*ap::symbolizeLossReduction(node.getWord("reduction", {"mean", "sum", "none"}))) {
    require(scores.rank() >= 2, "it needs scores with a batch and classes");
    scores = moveLast(scores, 1);
    requireShape(labels, scores.shape().drop_back(), "the tensor of labels");
    if (!node.has(2))
      return;
    weights = node.floats(2);
    requireShape(weights, scores.shape().back(), "the list of weights");
  }

  Tensor getLikelihoodLoss(const Tensor &logarithms) const {
    Tensor counts = labels.is(Predicate::Ne, static_cast<double>(ignored));
    Tensor classes = where(counts, labels);
    Dims dims = dimRange(0, labels.rank());
    dims.push_back(-1);
    Tensor picked = scores
                        .make<ap::GatherOp>(scores.type().clone(labels.shape()), Value(logarithms),
                                            ValueRange{classes}, dims)
                        .widened();
    Tensor shares = weights ? take(weights, 0, classes).to(picked.element()) : picked.filled(1);
    Tensor loss = where(counts, -picked * shares);
    if (reduction != ap::LossReduction::None)
      loss = loss.reduceAll(Combiner::Sum);
    if (reduction == ap::LossReduction::Mean)
      loss = loss / where(counts, shares).reduceAll(Combiner::Sum);
    return loss.to(scores.element());
  }

  Tensor scores, labels, weights;
  int64_t ignored;
  ap::LossReduction reduction;
};
} // namespace

static Tensor lowerCrossEntropy(Node &node) {
  Classification task(node);
  const Tensor &scores = task.scores;
  node.setOutput(1, scores.make<ap::LogSoftmaxOp>(Value(node.floats(0)), 1));
  if (task.weights)
    return task.getLikelihoodLoss(scores.make<ap::LogSoftmaxOp>(Value(scores), scores.rank() - 1));
  ArrayRef<int64_t> shape =
      task.reduction == ap::LossReduction::None ? task.labels.shape() : ArrayRef<int64_t>();
  return scores.make<ap::CrossEntropyOp>(scores.type().clone(shape), task.reduction, Value(scores),
                                         Value(task.labels), task.ignored);
}

void addLosses(Lowerings &table) {
  table["SoftmaxCrossEntropyLoss"] = lowerCrossEntropy;
  table["NegativeLogLikelihoodLoss"] = [](Node &node) {
    Classification task(node);
    return task.getLikelihoodLoss(task.scores);
  };
}

} // namespace autopar::onnx
