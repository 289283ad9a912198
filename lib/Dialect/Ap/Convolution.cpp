#include "Sliding.h"

#define GET_OP_CLASSES
#include "autopar/Dialect/Window.cpp.inc"

namespace autopar::ap {

// The primitive

std::array<Value, 3> ConvolveOp::getParts() {
  SmallVector<Value, 3> parts{getLhs(), getRhs()};
  parts.insert(parts.begin() + static_cast<int>(getPart()), getResult());
  return {parts[0], parts[1], parts[2]};
}

LogicalResult ConvolveOp::verify() {
  auto [input, weight, output] = getParts();
  int64_t rank = rankOf(input), spatial = rank - 3;
  if (spatial < 1 || spatial > 3 || rankOf(weight) != rank || rankOf(output) != rank)
    return emitOpError("needs tensors of one rank, with one to three spatial dimensions");
  ArrayRef<int64_t> x = shapeOf(input), w = shapeOf(weight), y = shapeOf(output);
  if (x[0] != y[0] || x[rank - 2] != w[0] || y[rank - 2] != w[0] || x.back() != w.back() ||
      y.back() != w[1])
    return emitOpError("needs its tensors to agree on the batch, the groups and the channels");
  if (failed(verifySliding(*this, y.slice(1, spatial), w.slice(2, spatial))))
    return failure();
  for (int64_t dim = 0; dim < spatial; ++dim)
    if (!Sliding(*this, dim, w[2 + dim]).fills(x[1 + dim], y[1 + dim]))
      return emitOpError() << "has " << y[1 + dim] << " windows on " << x[1 + dim]
                           << " elements, which is not as many as fit";
  return success();
}

/// A convolution is a matmul for each group. The spatial dimensions stay unsharded.
ShardingRule ConvolveOp::getShardingRule() {
  auto getNumber = [&](ConvolutionPart part) {
    return part == getPart() ? 2 : static_cast<unsigned>(part) - (part > getPart() ? 1 : 0);
  };
  unsigned x = getNumber(ConvolutionPart::Input), w = getNumber(ConvolutionPart::Weight),
           y = getNumber(ConvolutionPart::Output);
  int64_t last = rankOf(*this) - 1;
  ShardingRule rule(*this);
  rule.addIndex({{x, 0}, {y, 0}});
  rule.addIndex({{x, last - 1}, {w, 0}, {y, last - 1}});
  rule.addIndex({{x, last}, {w, last}});
  rule.addIndex({{w, 1}, {y, last}});
  rule.addLinear({0});
  rule.addLinear({1});
  return rule;
}

double ConvolveOp::getFlops() {
  auto [input, weight, output] = getParts();
  return 2 * static_cast<double>(sizeOf(output)) *
         static_cast<double>(llvm::product_of(shapeOf(weight).drop_front(2)));
}

SmallVector<int64_t> ConvolveOp::getParameters() {
  SmallVector<int64_t> parameters{static_cast<int64_t>(getPart())};
  for (ArrayRef<int64_t> list : {getStrides(), getPadding(), getDilations()})
    llvm::append_range(parameters, list);
  return parameters;
}

/// It takes as long as a matmul for each group, with a row for each window.
Work ConvolveOp::getWork() {
  auto [input, weight, output] = getParts();
  auto count = [](ArrayRef<int64_t> sizes) { return static_cast<double>(llvm::product_of(sizes)); };
  return {count(shapeOf(weight)[0]), count(shapeOf(output).drop_back(2)), count(shapeOf(weight)[1]),
          count(shapeOf(weight).drop_front(2))};
}

/// cuDNN's engines may want copies of the tensors, and partial sums of the weight's. Those for
/// tensor cores always copy f32, and pad channels to a multiple of 8. Otherwise some need no
/// copies.
int64_t ConvolveOp::getWorkspaceBytes(const Target &target) {
  constexpr int64_t tile = 8, partialSums = 16, fixedBytes = 4 << 20, mostOptionalBytes = 256 << 20;
  if (!target.isGpu)
    return 0;
  auto [input, weight, output] = getParts();
  auto pad = [&](int64_t bytes, int64_t channels) {
    bool isGrouped = shapeOf(weight)[0] > 1;
    return isGrouped ? bytes : bytes / channels * llvm::divideCeilSigned(channels, tile) * tile;
  };
  int64_t channels = shapeOf(input).back(), filters = shapeOf(output).back();
  int64_t copies = pad(bytesOf(input), channels) + pad(bytesOf(output), filters);
  bool needsCopies =
      elementOf(input).isF32() ? target.allowsTf32 : copies > bytesOf(input) + bytesOf(output);
  int64_t sums = partialSums * pad(pad(bytesOf(weight), channels), filters);
  return fixedBytes + (needsCopies ? copies : std::min(copies, mostOptionalBytes)) +
         std::min(sums, mostOptionalBytes);
}

/// On a CPU a direct convolution is a little slower than a matmul. Wide 3 x 3 ones in f32 go by
/// Winograd's method, which takes 4 multiplications for 9, but in whole tiles of 2 x 2, and with
/// transforms and smaller matmuls that add about a half.
double ConvolveOp::getWorkShare(const Target &target) {
  constexpr double direct = 1.15, winograd = 4.0 / 9 * 1.5;
  if (target.isGpu)
    return 1;
  auto [input, weight, output] = getParts();
  ArrayRef<int64_t> w = shapeOf(weight), y = shapeOf(output);
  if (!elementOf(*this).isF32() || w.size() != 5 || w[0] != 1 || w[2] != 3 || w[3] != 3 ||
      std::min(w[1], w[4]) < 32 ||
      llvm::product_of(getStrides()) * llvm::product_of(getDilations()) != 1)
    return direct;
  auto covered = static_cast<double>((y[1] + y[1] % 2) * (y[2] + y[2] % 2));
  return std::min(winograd * covered / static_cast<double>(y[1] * y[2]), direct);
}

bool ConvolveOp::takes16Bits(const Target &target) {
  return target.isGpu || (target.hasBf16 && elementOf(*this).isBF16());
}

/// With the gradient in the result's place, each operand's gradient is that part.
Tensors ConvolveOp::buildGradient(const Backward &at) {
  auto own = static_cast<int>(getPart());
  Tensors parts = at.operands, gradients;
  parts.insert(parts.begin() + own, at.gradient);
  for (int part = 0; part < 3; ++part)
    if (part != own)
      gradients.push_back(at.gradient.make<ConvolveOp>(
          parts[part].type(), static_cast<ConvolutionPart>(part), parts[part == 0 ? 1 : 0],
          parts[part == 2 ? 1 : 2], getStrides(), getPadding(), getDilations()));
  return gradients;
}

// The composite. A transposed convolution is the other with its input and result exchanged.

LogicalResult ConvOp::verify() {
  int64_t rank = rankOf(*this), groups = getGroups();
  if (rank < 3 || rank > 5 || rankOf(getInput()) != rank || rankOf(getWeight()) != rank)
    return emitOpError("needs tensors of one rank, with one to three spatial dimensions");
  ArrayRef<int64_t> x = shapeOf(getInput()), w = shapeOf(getWeight()), y = shapeOf(*this);
  if (x[0] != y[0])
    return emitOpError() << "turns a batch of " << x[0] << " into one of " << y[0];
  if (getBias() && failed(verifyShape(*this, "a bias", getBias(), y[1])))
    return failure();
  if (getTransposed())
    std::swap(x, y);
  if (groups < 1 || x[1] % groups != 0 || y[1] % groups != 0)
    return emitOpError() << "cannot divide " << x[1] << " and " << y[1] << " channels into "
                         << groups << " groups";
  if (llvm::is_contained(x.drop_front(2), 0))
    return emitOpError("has an empty spatial dimension");
  SmallVector<int64_t> expected(w);
  expected[0] = y[1];
  expected[1] = x[1] / groups;
  return failure(failed(verifyShape(*this, "a weight", getWeight(), expected)) ||
                 failed(verifySliding(*this, y.drop_front(2), w.drop_front(2))));
}

/// `size` elements of a dimension from `start` on, with zeros where `x` has none.
static Tensor cut(const Tensor &x, int64_t dim, int64_t start, int64_t size) {
  int64_t before = std::max<int64_t>(-start, 0);
  int64_t length = before + std::max(x.shape()[dim], start + size);
  return x.pad(dim, before, length).slice(dim, start + before, size);
}

/// Libraries pad both ends alike. Any other padding is an op of its own.
Tensor ConvOp::decompose(Decomposer &in) {
  int64_t spatial = rankOf(*this) - 2, groups = getGroups();
  auto group = [&](const Tensor &x, int64_t dim) {
    SmallVector<int64_t> shape(x.shape());
    shape[dim] /= groups;
    shape.insert(shape.begin() + dim, groups);
    return x.reshape(shape);
  };
  Tensor x = toChannelsLast(in(getInput())), weight = group(toChannelsLast(in(getWeight())), 0);
  SmallVector<int64_t> shape{x.shape()[0]}, padding(getPadding());
  for (int64_t dim = 0; dim < spatial; ++dim) {
    Sliding sliding(*this, dim, weight.shape()[2 + dim]);
    int64_t given = x.shape()[1 + dim], wanted = shapeOf(*this)[2 + dim];
    if (getTransposed() && !sliding.fills(wanted, given)) {
      padding[dim] = 0;
      wanted = sliding.getReach(given);
    } else if (!getTransposed() && !sliding.fills(given, wanted)) {
      padding[dim] = 0;
      x = cut(x, 1 + dim, -sliding.padding, sliding.getReach(wanted));
    }
    shape.push_back(wanted);
  }
  int64_t channels = shapeOf(*this)[1];
  shape.append({groups, channels / groups});

  x = group(x, spatial + 1);
  Tensor y = x.make<ConvolveOp>(getType().clone(shape),
                                getTransposed() ? ConvolutionPart::Input : ConvolutionPart::Output,
                                getTransposed() ? weight : x, getTransposed() ? x : weight,
                                getStrides(), ArrayRef(padding), getDilations());
  shape.pop_back();
  shape.back() = channels;
  y = y.reshape(shape);
  for (int64_t dim = 0; getTransposed() && dim < spatial; ++dim)
    y = cut(y, 1 + dim, getPadding()[dim] - padding[dim], shapeOf(*this)[2 + dim]);
  return toChannelsFirst(getBias() ? y + in(getBias()).broadcastTrailing(y.shape()) : y);
}

} // namespace autopar::ap
