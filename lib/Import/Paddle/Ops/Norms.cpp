#include "Import/Formulas/Matmuls.h"
#include "Import/Formulas/Shapes.h"
#include "Import/Paddle/Node.h"

namespace autopar::paddle {

static double getEpsilon(Node &node) { return node.real("epsilon", 1e-5); }

/// A weight that is left out is all `otherwise`.
static Tensor getAffine(Node &node, StringRef name, RankedTensorType type, double otherwise) {
  if (!node.has(name))
    return Tensor::splat(node.builder, type, otherwise);
  return reshapeTo(node.floats(name), type.getShape()).to(type.getElementType());
}

static Tensor normalizeTrailing(Node &node, const Tensor &x, int64_t first, bool centres) {
  Type element = node.has("scale") ? node.floats("scale").element() : x.element();
  auto type = RankedTensorType::get(x.shape().drop_front(first), element);
  Value scale = getAffine(node, "scale", type, 1);
  Tensor bias = getAffine(node, "bias", type, 0);
  if (centres)
    return x.make<ap::LayerNormOp>(x.type(), x, scale, bias, getEpsilon(node));
  Tensor y = x.make<ap::RmsNormOp>(x.type(), x, scale, getEpsilon(node));
  return node.has("bias") ? y + bias.to(y.element()).broadcastTrailing(y.shape()) : y;
}

static int64_t getFirstDim(Node &node, const Tensor &x) {
  return toDim(node.integer("begin_norm_axis", 1), x.rank());
}

static Tensor lowerRmsNorm(Node &node) {
  Tensor x = node.floats("x");
  int64_t count = std::max<int64_t>(std::ssize(node.integers("normalized_shape", {})), 1);
  return normalizeTrailing(node, x, toDim(-count, x.rank()), /*centres=*/false);
}

/// These first add a residual and a bias, and give that sum too.
template <bool centres>
static Tensor lowerResidualNorm(Node &node) {
  require(node.real("quant_scale", -1) <= 0, "quantization is not supported");
  node.ignore("quant_round_type quant_max_bound quant_min_bound");
  Tensor x = node.floats("x");
  double share = node.real("residual_alpha", 1);
  require(node.has("residual") || !node.has("input_bias"),
          "a bias without a residual is not supported");
  for (StringRef name : {"residual", "input_bias"})
    if (Tensor term = node.optional(name))
      x = x + stretch(term.to(x.element()), x.shape()) * (name == "residual" ? share : 1);
  node.setResult(1, {x});
  int64_t first = getFirstDim(node, x);
  if (node.has("scale") || node.has("bias"))
    return normalizeTrailing(node, x, first, centres);
  node.ignore("epsilon");
  return x;
}

static Tensor lowerGroupNorm(Node &node) {
  ChannelOrder order(node);
  Tensor input = order.enter(node.floats("x")), x = input.widened();
  int64_t channels = x.shape()[1], groups = node.integer("groups", channels);
  require(groups > 0 && channels % groups == 0,
          Twine(channels) + " channels do not form " + Twine(groups) + " groups");
  Value scale = getAffine(node, "scale", x.type().clone(channels), 1);
  Value bias = getAffine(node, "bias", x.type().clone(channels), 0);
  return order.leave(x.make<ap::GroupNormOp>(x.type(), x, scale, bias, groups, getEpsilon(node))
                         .to(input.element()));
}

/// `use_global_stats` is also how a layer in evaluation mode is saved. It is the user's own wish
/// if the program was saved in training mode, or if the layer's weight is frozen.
static bool usesBatchInTraining(Node &node) {
  const Program &program = node.entry.program;
  if (!node.flag("use_global_stats"))
    return true;
  if (program.wasTraining || program.keepsModes ||
      (node.has("scale") && !node.entry.isTrained(node.floats("scale"))))
    return false;
  if (node.entry.isTraining)
    node.entry.warnings.insert(
        "the model seems to have been saved in evaluation mode, so its batch norms will train on "
        "batch statistics even if they have use_global_stats=True; call train() before saving it. "
        "If all are meant to keep their statistics, freeze their weights, or import it with "
        "training=False");
  return true;
}

/// The running variance is the biased one.
static Tensor lowerBatchNorm(Node &node) {
  ChannelOrder order(node);
  Tensor input = order.enter(node.floats("x")), x = input.widened();
  RankedTensorType type = x.type().clone(x.shape()[1]);
  // With use_global_stats=False, a layer takes the batch's statistics in evaluation too.
  bool isAlways = node.flag("trainable_statistics");
  bool usesBatch = usesBatchInTraining(node);
  node.entry.needsEvaluation |= usesBatch;
  usesBatch &= isAlways || node.trains();
  double momentum = node.real("momentum", 0.9);
  Dims dims = otherDims(x.rank(), 1);
  auto track = [&](StringRef name, const Tensor &latest) {
    Tensor running = node.floats(name);
    requireShape(running, type.getShape(), name);
    if (!usesBatch)
      return running.to(x.element());
    Tensor moved =
        running.to(x.element()) * momentum + latest.map<ap::StopGradientOp>() * (1 - momentum);
    if (node.entry.isTraining)
      node.entry.set(node.variables(name).front(), {{moved.to(running.element())}});
    return latest;
  };
  Value average = track("mean", mean(x, dims)),
        variance = track("variance", reduceWith<ap::VarianceOp>(x, dims));
  Value scale = getAffine(node, "scale", type, 1), bias = getAffine(node, "bias", type, 0);
  return order.leave(
      x.make<ap::BatchNormOp>(x.type(), x, average, variance, scale, bias, getEpsilon(node))
          .to(input.element()));
}

/// Paddle keeps `u` and `v` as they are, and its gradient is not the formula's derivative.
static Tensor lowerSpectralNorm(Node &node) {
  Tensor weight = node.floats("weight"), still = node.entry.stopGradient(weight);
  int64_t dim = toDim(node.integer("dim", 0), weight.rank()),
          rounds = node.integer("power_iters", 1);
  Dims others = otherDims(weight.rank(), dim);
  Tensor matrix = reshapeTo(moveLast(still, dim), {-1, weight.shape()[dim]});
  Tensor u = reshapeTo(node.frozen("u"), matrix.shape()[1]),
         v = reshapeTo(node.frozen("v"), matrix.shape()[0]);
  auto normalize = [&, margin = node.real("eps", 1e-12)](const Tensor &x) {
    return x / (reduceWith<ap::VectorNormOp>(x, 0) + margin).broadcastLeading(x.shape());
  };
  for (int64_t round = 0; round < rounds; ++round) {
    node.entry.budget.spend(16);
    v = normalize(matmul(matrix, u));
    u = normalize(matmul(v, matrix));
  }
  Tensor sigma = matmul(v, matmul(matrix, u)).broadcastLeading(weight.shape());
  Tensor y = still / sigma,
         outer = u.broadcast(weight.shape(), dim) *
                 v.reshape(pick(weight.shape(), others)).broadcast(weight.shape(), others);
  Tensor slope = (1 - outer * y.reduceAll(Combiner::Sum).broadcastLeading(weight.shape())) / sigma;
  return y.map<ap::StraightThroughOp>(weight * slope);
}

void addNorms(Lowerings &table) {
  table["layer_norm"] = {"x scale bias", [](Node &node) {
                           Tensor x = node.floats("x");
                           return normalizeTrailing(node, x, getFirstDim(node, x),
                                                    /*centres=*/true);
                         }};
  table["rms_norm"] = table["fused_rms_norm_ext"] = {"x scale", lowerRmsNorm};
  table["fused_rms_norm_quant"] = {"x input_bias residual scale bias", lowerResidualNorm<false>};
  table["fused_bias_residual_layernorm"] = {"x input_bias residual scale bias",
                                            lowerResidualNorm<true>};
  table["group_norm"] = table["instance_norm"] = {"x scale bias", lowerGroupNorm};
  table["batch_norm"] = table["sync_batch_norm"] = {"x mean variance scale bias", lowerBatchNorm};
  table["spectral_norm"] = {"weight u v", lowerSpectralNorm};
}

} // namespace autopar::paddle
