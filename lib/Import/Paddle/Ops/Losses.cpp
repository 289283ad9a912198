// Paddle gives no gradient to the labels of these losses, except in `huber_loss`.

#include "Import/Formulas/Shapes.h"
#include "Import/Paddle/Node.h"

namespace autopar::paddle {

/// The results are the softmax, and the loss of each row with size 1 along the classes.
static Tensor lowerCrossEntropy(Node &node) {
  node.ignore("numeric_stable_mode");
  Tensor x = node.floats("x"), loss;
  int64_t dim = toDim(node.integer("axis", -1), x.rank()),
          ignored = node.integer("ignore_index", -100);
  bool isLogits = node.flag("use_softmax", true);
  Dims kept = keepAsUnits(x.shape(), dim);
  if (node.flag("soft_label")) {
    Tensor labels = node.frozen("label").to(x.element()).widened();
    requireShape(labels, x.shape(), "the tensor of labels");
    Tensor logs = isLogits ? x.widened().map<ap::LogSoftmaxOp>(dim) : x.widened().map<ap::LogOp>();
    loss = -where(labels.is(Predicate::Ne, 0), labels * logs).sum(dim).to(x.element());
  } else {
    Tensor scores = moveLast(x, dim);
    Value labels = reshapeTo(node.indices("label"), scores.shape().drop_back());
    Type type = x.type().clone(scores.shape().drop_back());
    loss = isLogits
               ? x.make<ap::CrossEntropyOp>(type, ap::LossReduction::None, scores, labels, ignored)
               : x.make<ap::NllLossOp>(type, ap::LossReduction::None, scores.map<ap::LogOp>(),
                                       labels, Value(), ignored);
  }
  node.setResult(1, {loss.reshape(kept)});
  // Paddle's gradient comes from the loss alone.
  return node.entry.stopGradient(isLogits ? x.map<ap::SoftmaxOp>(dim) : x);
}

static ap::LossReduction getReduction(Node &node) {
  return *ap::symbolizeLossReduction(node.choice("reduction", {"mean", "sum", "none"}));
}

static Tensor lowerNll(Node &node) {
  Tensor x = node.floats("x"), labels = node.indices("label");
  require(x.rank() >= 2, "it needs scores with a batch and classes");
  ap::LossReduction reduction = getReduction(node);
  Type type =
      x.type().clone(reduction == ap::LossReduction::None ? labels.shape() : ArrayRef<int64_t>());
  return x.make<ap::NllLossOp>(type, reduction, moveLast(x, 1), labels,
                               node.has("weight") ? node.frozen("weight") : Tensor(),
                               node.integer("ignore_index", -100));
}

/// The lowering of a loss for each element, which is computed in f32 at least.
template <Tensor (*compute)(Node &, const Tensor &, const Tensor &)>
static Tensor lowerPointwise(Node &node) {
  Tensor x = node.floats("x"), labels = node.frozen("label").to(x.element());
  requireShape(labels, x.shape(), "the tensor of labels");
  return compute(node, x.widened(), labels.widened()).to(x.element());
}

/// The logarithms are at least -100, and the gradient's divisor at least 1e-12.
static Tensor binaryEntropy(Node &node, const Tensor &x, const Tensor &labels) {
  Tensor still = node.entry.stopGradient(x);
  auto log = [](const Tensor &y) { return atLeast(y.map<ap::LogOp>(), y.filled(-100)); };
  Tensor slope = (still - labels) / atLeast(still * (1 - still), x.filled(1e-12));
  return ((labels - 1) * log(1 - still) - labels * log(still))
      .map<ap::StraightThroughOp>(x * slope);
}

static Tensor sigmoidEntropy(Node &node, const Tensor &x, const Tensor &labels) {
  Tensor weight = node.has("pos_weight")
                      ? stretch(node.frozen("pos_weight").to(x.element()), x.shape())
                      : x.filled(1);
  auto softplus = [](const Tensor &y) { return y.map<ap::SoftplusOp>(1.0, 40.0); };
  Tensor loss = (1 - labels) * x + weight * softplus(-x);
  // Paddle 2 weights other terms, and not the same ones in the value as in the gradient.
  if (node.isFromPaddle2() && node.has("pos_weight"))
    loss = (x.map<ap::ReluOp>() - x * labels + weight * softplus(-x.map<ap::AbsOp>()))
               .map<ap::StraightThroughOp>(weight * softplus(x) - x * labels);
  Tensor counts = labels.is(Predicate::Ne, node.real("ignore_index", -100));
  loss = where(counts, loss);
  if (!node.flag("normalize"))
    return loss;
  return loss /
         avoidZero(counts.to(x.element()).reduceAll(Combiner::Sum)).broadcastLeading(x.shape());
}

static Tensor divergence(Node &node, const Tensor &x, const Tensor &labels) {
  Tensor loss = node.flag("log_target") ? labels.map<ap::ExpOp>() * (labels - x)
                                        : where(labels.is(Predicate::Gt, 0),
                                                labels * (avoidZero(labels).map<ap::LogOp>() - x));
  StringRef reduction = node.choice("reduction", {"mean", "none", "sum", "batchmean"});
  if (reduction == "none")
    return loss;
  int64_t count = reduction == "mean"                   ? sizeOf(x)
                  : reduction == "sum" || x.rank() == 0 ? 1
                                                        : x.shape()[0];
  return loss.reduceAll(Combiner::Sum) / static_cast<double>(count);
}

static Tensor logLoss(Node &node, const Tensor &x, const Tensor &labels) {
  double margin = node.real("epsilon", 1e-4);
  return (labels - 1) * (1 - x + margin).map<ap::LogOp>() - labels * (x + margin).map<ap::LogOp>();
}

static Tensor lowerHuber(Node &node) {
  Tensors x = unify({node.floats("x"), node.floats("label")});
  double delta = node.real("delta", 1);
  Tensor error = x[1] - x[0], size = error.map<ap::AbsOp>();
  return select(size.is(Predicate::Le, delta), error * error * 0.5, (size - delta / 2) * delta);
}

static Tensor lowerLabelSmooth(Node &node) {
  Tensor x = node.floats("x");
  double share = node.real("epsilon", 0);
  Tensor prior = node.has("prior_dist")
                     ? stretch(node.frozen("prior_dist").to(x.element()), x.shape())
                     : x.filled(1 / static_cast<double>(x.shape()[toDim(-1, x.rank())]));
  return x * (1 - share) + prior * share;
}

void addLosses(Lowerings &table) {
  table["cross_entropy_with_softmax"] = {"x label", lowerCrossEntropy};
  table["nll_loss"] = {"x label weight", lowerNll};
  table["bce_loss"] = {"x label", lowerPointwise<binaryEntropy>};
  table["sigmoid_cross_entropy_with_logits"] = {"x label pos_weight",
                                                lowerPointwise<sigmoidEntropy>};
  table["kldiv_loss"] = {"x label", lowerPointwise<divergence>};
  table["log_loss"] = {"x label", lowerPointwise<logLoss>};
  table["huber_loss"] = {"x label", lowerHuber};
  table["label_smooth"] = {"x prior_dist", lowerLabelSmooth};
}

} // namespace autopar::paddle
