// Fourier transforms, as matmuls, and their windows. A last dimension of 2 holds complex numbers.

#include "Import/Formulas/Shapes.h"
#include "Import/Onnx/Node.h"

#include <cmath>
#include <numbers>

namespace autopar::onnx {

using std::numbers::pi;

static int64_t getLength(int64_t length) {
  require(length >= 1 && length <= 1 << 24, "a length must be in [1, 2^24], not " + Twine(length));
  return length;
}

static Tensor getSignal(Node &node) {
  Tensor x = node.floats(0);
  require(x.rank() >= 2 && x.shape().back() <= 2,
          "it needs a signal whose last dimension has 1 or 2 elements");
  return x;
}

/// The transform of `length` points along `dim`. A direct sum loses more digits than a fast
/// transform does, so it is taken in f64.
static Tensor transform(const Tensor &signal, int64_t dim, int64_t length, bool isOneSided,
                        bool inverts) {
  TensorBuilder &builder = signal.getBuilder();
  int64_t bins = isOneSided ? length / 2 + 1 : length, last = signal.rank() - 1;
  int64_t taken = std::min(signal.shape()[dim], inverts ? bins : length);
  Dims shape{taken, signal.shape().back(), inverts ? length : bins, isOneSided && inverts ? 1 : 2};
  checkShape(shape);
  auto count = [&](int64_t along) { return Tensor::iota(builder, shape, along); };
  auto period = static_cast<double>(length);
  Tensor turns = (count(0) * count(2)).map<ap::RemOp>(count(0).filled(period));
  Tensor angle = turns.to(builder.getF64Type()) * ((inverts ? 2 : -2) * pi / period);
  Tensor matrix = select(count(1).is(Predicate::Eq, count(3)), angle.map<ap::CosOp>(),
                         angle.map<ap::SinOp>() * (count(3) - count(1)).to(angle.element()));
  if (inverts)
    matrix = matrix / period;
  // A bin of a one-sided spectrum also stands for its mirror image, unless it is its own.
  if (inverts && isOneSided)
    matrix = select(count(0).is(Predicate::Eq, 0) | (count(0) * 2).is(Predicate::Eq, period),
                    matrix, matrix * 2);

  std::string from = StringRef("abcdefghijklmnop").take_front(last).str() + "P", to = from;
  from[dim] = 'N';
  to[dim] = 'K';
  to[last] = 'Q';
  return dot(signal.slice(dim, 0, taken).to(matrix.element()), from, matrix, "NPKQ", to)
      .to(signal.element());
}

static Tensor lowerDft(Node &node) {
  Tensor x = getSignal(node);
  int64_t axis = node.opset < 20 ? node.getInt("axis", 1) : node.has(2) ? node.integer(2) : -2;
  int64_t dim = toDim(axis, x.rank()), size = x.shape()[dim];
  require(dim < x.rank() - 1, "the last dimension holds the parts of complex numbers");
  bool isOneSided = node.getFlag("onesided"), inverts = node.getFlag("inverse");
  int64_t length = node.has(1) ? node.integer(1) : isOneSided && inverts ? 2 * (size - 1) : size;
  return transform(x, dim, getLength(length), isOneSided, inverts);
}

static Tensor lowerStft(Node &node) {
  Tensor x = node.floats(0);
  // PyTorch's exporter leaves out the last dimension of a real signal.
  x = x.rank() == 2 ? x.reshape({x.shape()[0], x.shape()[1], 1}) : getSignal(node);
  require(x.rank() == 3, "it needs a batch of signals");
  int64_t size = x.shape()[1], step = getLength(node.integer(1));
  int64_t length = getLength(node.has(3)   ? node.integer(3)
                             : node.has(2) ? sizeOf(node.floats(2))
                                           : size);
  require(length <= size, "a frame is longer than the signal");
  Dims shape{(size - length) / step + 1, length};
  checkShape(shape);
  Tensor frames = take(x, 1,
                       Tensor::iota(node.builder, shape, 0) * static_cast<double>(step) +
                           Tensor::iota(node.builder, shape, 1));
  if (node.has(2)) {
    requireShape(node.floats(2), length, "the window");
    frames = frames * node.floats(2).to(x.element()).broadcast(frames.shape(), 2);
  }
  return transform(frames, 2, length, node.getFlag("onesided", true), /*inverts=*/false);
}

static Type getOutputType(Node &node) {
  return getElementType(node.builder.getContext(), node.getInt("output_datatype", 1));
}

/// The sum of cosines of 0, 1 and 2 turns over the window, with these factors.
static Tensor buildWindow(Node &node, ArrayRef<double> factors) {
  int64_t size = getLength(node.integer(0));
  int64_t period = std::max<int64_t>(node.getFlag("periodic", true) ? size : size - 1, 1);
  Tensor angle = Tensor::iota(node.builder, size, 0).to(node.builder.getF64Type()) *
                 (2 * pi / static_cast<double>(period));
  Tensor sum = angle.filled(0);
  for (auto [turns, factor] : llvm::enumerate(factors))
    sum = sum + (angle * static_cast<double>(turns)).map<ap::CosOp>() * factor;
  return sum.to(getOutputType(node));
}

/// Each band is a triangle over the bins, from the centre of the band below to that of the next.
static Tensor lowerMelWeights(Node &node) {
  int64_t bands = getLength(node.integer(0)), length = getLength(node.integer(1));
  auto toMel = [&](int number) {
    return std::log1p(static_cast<double>(node.scalar(number)) / 700);
  };
  double low = toMel(3), step = (toMel(4) - low) / static_cast<double>(bands + 2);
  auto rate = static_cast<double>(node.scalar(2));
  node.entry.budget.spend(bands);
  Array edges{RankedTensorType::get(bands + 2, node.builder.getF64Type())};
  for (int64_t edge = 0; edge < bands + 2; ++edge) {
    double hertz = 700 * std::expm1(low + step * static_cast<double>(edge));
    edges.values.push_back(std::floor(static_cast<double>(length + 1) * hertz / rate));
  }
  Dims shape{length / 2 + 1, bands};
  Tensor all = buildConstant(node.builder, edges);
  auto getEdge = [&](int64_t first) { return all.slice(0, first, bands).broadcastTrailing(shape); };
  Tensor centre = getEdge(1),
         past = Tensor::iota(node.builder, shape, 0).to(all.element()) - centre;
  Tensor reach = select(past.is(Predicate::Lt, 0), getEdge(0), getEdge(2)) - centre;
  Tensor weight = 1 - (past / avoidZero(reach)).map<ap::AbsOp>();
  return atLeast(weight, weight.filled(0)).to(getOutputType(node));
}

void addSignals(Lowerings &table) {
  table["DFT"] = lowerDft;
  table["STFT"] = lowerStft;
  table["HannWindow"] = [](Node &node) { return buildWindow(node, {0.5, -0.5}); };
  table["BlackmanWindow"] = [](Node &node) { return buildWindow(node, {0.42, -0.5, 0.08}); };
  table["HammingWindow"] = [](Node &node) {
    if (node.opset < 29)
      return buildWindow(node, {25.0 / 46, -21.0 / 46});
    return buildWindow(node, {node.getFloat("alpha", 0.54F), -node.getFloat("beta", 0.46F)});
  };
  table["MelWeightMatrix"] = lowerMelWeights;
}

} // namespace autopar::onnx
