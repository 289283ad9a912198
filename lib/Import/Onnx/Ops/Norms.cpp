#include "Import/Onnx/Node.h"

namespace autopar::onnx {

static double getEpsilon(Node &node) { return node.getFloat("epsilon", 1e-5F); }

/// The composite ops take a weight of just the normalised shape. Any other is applied afterwards.
template <bool centres>
static Tensor lowerTrailingNorm(Node &node) {
  Tensor input = node.floats(0), weight = node.floats(1);
  Tensor x = input.to(node.getPrecision("stash_type", input.element()));
  Tensor bias = centres && node.has(2) ? node.floats(2).to(weight.element()) : weight.filled(0);
  int64_t first = toDim(node.getInt("axis", -1), x.rank());
  ArrayRef<int64_t> shape = x.shape().drop_front(first);
  bool fits = weight.shape() == shape && bias.shape() == shape;
  Tensor ones = Tensor::splat(node.builder, x.type().clone(shape), 1);
  Value scale = fits ? weight : ones, shift = fits ? bias : ones.filled(0);
  Tensor y = centres ? x.make<ap::LayerNormOp>(x.type(), x, scale, shift, getEpsilon(node))
                     : x.make<ap::RmsNormOp>(x.type(), x, scale, getEpsilon(node));
  if (!fits)
    y = y * stretch(weight.to(y.element()), y.shape()) + stretch(bias.to(y.element()), y.shape());

  if (centres && node.countOutputs() > 1) {
    Type stash = getElementType(node.builder.getContext(), node.getInt("stash_type", 1));
    Dims dims = dimRange(first, x.rank()), kept(x.shape().take_front(first));
    kept.resize(x.rank(), 1);
    Tensor variance = reduceWith<ap::VarianceOp>(x.widened(), dims);
    node.setOutput(1, mean(x.widened(), dims).to(stash).reshape(kept));
    node.setOutput(2, (variance + getEpsilon(node)).map<ap::RsqrtOp>().to(stash).reshape(kept));
  }
  return y.to(centres ? input.element() : weight.element());
}

static Tensor getChannelInput(Node &node) {
  Tensor x = node.floats(0);
  require(x.rank() >= 2, "it needs an input with a batch and channels");
  return x.to(node.getPrecision("stash_type", x.element())).widened();
}

/// Returns an input that has one number for each channel of `x`, in the type of `x`.
static Tensor getPerChannel(Node &node, int number, const Tensor &x) {
  requireShape(node.floats(number), x.shape()[1], "input " + std::to_string(number));
  return node.floats(number).to(x.element());
}

static Tensor lowerGroupNorm(Node &node, const Tensor &x, int64_t groups) {
  int64_t channels = x.shape()[1];
  require(groups > 0 && channels % groups == 0,
          Twine(channels) + " channels do not form " + Twine(groups) + " groups");
  auto getAffine = [&](int number) -> Value {
    // Before opset 21, a group has one scale and one bias.
    if (Tensor given = node.floats(number); groups < channels && given.shape() == ArrayRef(groups))
      return given.broadcastLeading({groups, channels / groups}).reshape(channels);
    return getPerChannel(node, number, x);
  };
  Value weight = getAffine(1), bias = getAffine(2);
  return x.make<ap::GroupNormOp>(x.type(), x, weight, bias, groups, getEpsilon(node))
      .to(node.floats(0).element());
}

/// PyTorch's exporter writes every batch norm as in evaluation, but notes whether it was training.
/// PyTorch's running variance is the unbiased one, and ONNX's is not.
static Tensor lowerBatchNorm(Node &node) {
  Tensor x = getChannelInput(node);
  Entry &entry = node.entry;
  SmallVector<StringRef> noted =
      getAtenArguments(node.proto, "_native_batch_norm_legit_functional");
  bool isPyTorchTraining = noted.size() > 5 && noted[5] == "True";
  bool trains = node.getFlag("training_mode", node.countOutputs() > 1) || isPyTorchTraining;
  double momentum = node.getFloat("momentum", 0.9F);
  entry.needsEvaluation |= trains;
  trains &= entry.isTraining;

  Dims dims = otherDims(x.rank(), 1);
  Tensor average = getPerChannel(node, 3, x), variance = getPerChannel(node, 4, x);
  auto track = [&](int number, const Tensor &latest) {
    Tensor running = node.floats(number);
    ap::GlobalOp buffer = entry.weights.makeBuffer(running);
    if (trains) {
      // A module that is called twice moves its statistics twice.
      if (Tensor moved = entry.writes.lookup(buffer))
        running = moved;
      running =
          (running.to(x.element()) * momentum + latest.map<ap::StopGradientOp>() * (1 - momentum))
              .to(running.element());
      if (buffer)
        entry.writes[buffer] = running;
    }
    node.setOutput(number - 2, running);
  };
  if (trains) {
    average = mean(x, dims);
    variance = reduceWith<ap::VarianceOp>(x, dims);
  }
  if (node.opset < 14) {
    node.setOutput(3, average.to(node.floats(3).element()));
    node.setOutput(4, variance.to(node.floats(4).element()));
  }
  auto count = static_cast<double>(countAlong(x, dims));
  track(3, average);
  bool isUnbiased = trains && count > 1 && (isPyTorchTraining || entry.weights.areFromPyTorch());
  track(4, isUnbiased ? variance * (count / (count - 1)) : variance);
  Value weight = getPerChannel(node, 1, x), bias = getPerChannel(node, 2, x);
  return x.make<ap::BatchNormOp>(x.type(), x, average, variance, weight, bias, getEpsilon(node))
      .to(node.floats(0).element());
}

static Tensor normalizeLocally(Node &node, Tensor x) {
  int64_t size = node.getInt("size");
  require(x.rank() >= 2 && size >= 1 && size <= 1 << 10,
          "it needs an input with channels, and a size in [1, 1024]");
  int64_t channels = x.shape()[1];
  Tensor squares = (x * x).pad(1, (size - 1) / 2, channels + size - 1), sum = x.filled(0);
  for (int64_t shift = 0; shift < size; ++shift)
    sum = sum + squares.slice(1, shift, channels);
  Tensor base =
      sum * (node.getFloat("alpha", 1e-4F) / static_cast<double>(size)) + node.getFloat("bias", 1);
  return x * x.make<ap::PowOp>(base, x.filled(-node.getFloat("beta", 0.75)));
}

void addNorms(Lowerings &table) {
  table["LayerNormalization"] = lowerTrailingNorm<true>;
  table["RMSNormalization"] = lowerTrailingNorm<false>;
  table["BatchNormalization"] = lowerBatchNorm;
  table["GroupNormalization"] = [](Node &node) {
    return lowerGroupNorm(node, getChannelInput(node), node.getInt("num_groups"));
  };
  table["InstanceNormalization"] = [](Node &node) {
    Tensor x = getChannelInput(node);
    return lowerGroupNorm(node, x, x.shape()[1]);
  };
  table["MeanVarianceNormalization"] = lowerWidened<[](Node &node, Tensor x) {
    Dims dims = toDims(node.getInts("axes", {0, 2, 3}), x.rank());
    llvm::sort(dims);
    Tensor deviation =
        reduceWith<ap::VarianceOp>(x, dims).map<ap::SqrtOp>() + node.getFloat("epsilon", 1e-9F);
    return (x - spread(mean(x, dims), x.shape(), dims)) / spread(deviation, x.shape(), dims);
  }>;
  table["LRN"] = lowerWidened<normalizeLocally>;
  table["LpNormalization"] = lowerWidened<[](Node &node, Tensor x) {
    int64_t dim = toDim(node.getInt("axis", -1), x.rank()), order = node.getInt("p", 2);
    require(order == 1 || order == 2, "p must be 1 or 2");
    Tensor norm = reduceWith<ap::VectorNormOp>(x, dim, static_cast<double>(order));
    return x / spread(avoidZero(norm), x.shape(), dim);
  }>;
}

} // namespace autopar::onnx
