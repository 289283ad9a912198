// Convolutions and pools.

#include "Import/Onnx/Ops/Windows.h"

#include "Import/Formulas/Indexing.h"
#include "Import/Formulas/Patches.h"
#include "Import/Formulas/Shapes.h"

namespace autopar::onnx {

static Dims getExtents(Node &node, StringRef name, ArrayRef<int64_t> otherwise, int64_t least) {
  return checkExtents(name, node.getInts(name, otherwise), otherwise.size(), least);
}

static Window getWindow(Node &node, ArrayRef<int64_t> input, Dims sizes) {
  size_t rank = input.size();
  Window window{input, std::move(sizes), getExtents(node, "strides", Dims(rank, 1), 1),
                getExtents(node, "dilations", Dims(rank, 1), 1)};
  StringRef mode = node.getChoice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  window.padding = mode == "NOTSET"       ? Padding::Given
                   : mode == "VALID"      ? Padding::None
                   : mode == "SAME_UPPER" ? Padding::SameUpper
                                          : Padding::SameLower;
  Dims pads = getExtents(node, "pads", Dims(2 * rank, 0), 0);
  require(mode == "NOTSET" || llvm::sum_of(pads) == 0, "it has both pads and auto_pad");
  window.before = Dims(ArrayRef(pads).take_front(rank));
  window.after = Dims(ArrayRef(pads).take_back(rank));
  return window;
}

Window getFilterWindow(Node &node, const Tensor &x, const Tensor &weight, bool isTransposed) {
  checkFilter(checkImages(x), weight, node.getInt("group", 1), isTransposed);
  Dims sizes = getExtents(node, "kernel_shape", weight.shape().drop_front(2), 1);
  require(ArrayRef(sizes) == weight.shape().drop_front(2),
          "kernel_shape is not that of the weight");
  return getWindow(node, x.shape().drop_front(2), sizes);
}

Tensor applyConv(Node &node, const Tensor &x, const Tensor &weight, const Tensor &bias) {
  return convolve(x, weight, bias, getFilterWindow(node, x, weight), node.getInt("group", 1));
}

static Tensor getBias(Node &node) { return node.has(2) ? node.floats(2) : Tensor(); }

static Tensor lowerConvTranspose(Node &node) {
  Tensor x = node.floats(0), weight = node.floats(1);
  Window window = getFilterWindow(node, x, weight, /*isTransposed=*/true);
  size_t rank = window.input.size();
  Dims extra = getExtents(node, "output_padding", Dims(rank, 0), 0), asked;
  if (node.find("output_shape", AttributeProto::INTS))
    asked = getExtents(node, "output_shape", Dims(rank, 1), 1);
  return convolveTransposed(x, weight, getBias(node), window, node.getInt("group", 1), extra,
                            asked);
}

static Tensor lowerCol2Im(Node &node) {
  Dims image = node.integers(1);
  require(!image.empty(), "the image has no dimensions");
  checkShape(checkExtents("the image's shape", image, image.size(), 1));
  return foldPatches(
      node.input(0),
      getWindow(node, image, checkExtents("a block's shape", node.integers(2), image.size(), 1)));
}

static Window getPoolWindow(Node &node) {
  ArrayRef<int64_t> input = checkImages(node.input(0)).shape().drop_front(2);
  node.get("kernel_shape", AttributeProto::INTS);
  return getWindow(node, input, getExtents(node, "kernel_shape", input, 1));
}

static Tensor lowerAveragePool(Node &node) {
  Window window = getPoolWindow(node);
  Dims counts = window.slide({}, node.getFlag("ceil_mode"));
  return averageWindows(node.floats(0), window, counts, node.getFlag("count_include_pad"));
}

/// The indices count through the whole input, with its batch and channels.
static Tensor lowerMaxPool(Node &node) {
  Window window = getPoolWindow(node);
  Dims counts = window.slide({}, node.getFlag("ceil_mode"));
  Type element = node.input(0).element();
  Tensor x =
      getByteWidth(element) == 1 ? node.input(0).to(node.builder.getF32Type()) : node.floats(0);
  Tensor largest = pool(Combiner::Max, x, window, counts);
  bool isColumnMajor = node.getFlag("storage_order");
  if (node.isUsed(1)) {
    Tensor rest = findPooled(x, largest, window), at = isColumnMajor ? rest.filled(0) : rest;
    for (int64_t dim = x.rank() - 1; isColumnMajor && dim >= 2; --dim) {
      Tensor size = rest.filled(static_cast<double>(x.shape()[dim]));
      at = at * size + rest.map<ap::RemOp>(size);
      rest = rest / size;
    }
    Tensor plane = Tensor::iota(node.builder, at.shape(), 0) * static_cast<double>(x.shape()[1]) +
                   Tensor::iota(node.builder, at.shape(), 1);
    node.setOutput(1, plane * static_cast<double>(ShapedType::getNumElements(window.input)) + at);
  }
  return largest.to(element);
}

/// An index must stay within its sample, so that the batch can be split.
static Tensor lowerMaxUnpool(Node &node) {
  Tensor x = node.floats(0);
  Window window = getPoolWindow(node);
  Dims shape(x.shape().take_front(2));
  for (auto [dim, count] : llvm::enumerate(window.input))
    shape.push_back(window.getReach(dim, count) - window.before[dim] - window.after[dim]);
  if (node.has(2))
    shape = node.integers(2);
  checkShape(shape);
  require(std::ssize(shape) == x.rank() && shape[0] == x.shape()[0],
          "its output's shape does not fit its input");
  requireShape(node.indices(1), x.shape(), "the tensor of indices");
  int64_t perSample = ShapedType::getNumElements(ArrayRef(shape).drop_front());
  Lookup lookup{Dims(x.shape()),
                {0, -1},
                {node.indices(1) -
                 Tensor::iota(node.builder, x.shape(), 0) * static_cast<double>(perSample)}};
  Tensor zeros = Tensor::splat(node.builder, x.type().clone({shape[0], perSample}), 0);
  return lookup.scatter(zeros, x, /*adds=*/false).reshape(shape);
}

static double getNormOrder(Node &node) {
  int64_t order = node.getInt("p", 2);
  require(order >= 1, "p must be positive");
  return static_cast<double>(order);
}

/// The root's slope at 0 is infinite, so a window of zeros gets the gradient 0.
static Tensor poolNorms(Node &node, Tensor x) {
  Window window = getPoolWindow(node);
  Dims counts = window.slide({}, node.getFlag("ceil_mode"));
  double order = getNormOrder(node);
  Tensor sums =
      pool(Combiner::Sum, x.map<ap::AbsOp>().map<ap::PowOp>(x.filled(order)), window, counts);
  return where(sums.is(Predicate::Ne, 0), avoidZero(sums).map<ap::PowOp>(sums.filled(1 / order)));
}

static Tensor poolAll(Node &node, function_ref<Tensor(const Tensor &, ArrayRef<int64_t>)> reduce) {
  Tensor x = node.floats(0);
  require(x.rank() >= 2, "it needs an input with a batch and channels");
  Dims dims = dimRange(2, x.rank());
  return reduce(x.widened(), dims).reshape(keepAsUnits(x.shape(), dims)).to(x.element());
}

void addWindows(Lowerings &table) {
  table["Conv"] = [](Node &node) {
    return applyConv(node, node.floats(0), node.floats(1), getBias(node));
  };
  table["ConvTranspose"] = lowerConvTranspose;
  table["Col2Im"] = lowerCol2Im;
  table["MaxPool"] = lowerMaxPool;
  table["MaxUnpool"] = lowerMaxUnpool;
  table["AveragePool"] = lowerAveragePool;
  table["LpPool"] = lowerWidened<poolNorms>;
  table["GlobalAveragePool"] = [](Node &node) { return poolAll(node, mean); };
  table["GlobalMaxPool"] = [](Node &node) {
    return poolAll(node, [](const Tensor &x, auto dims) { return x.reduce(Combiner::Max, dims); });
  };
  table["GlobalLpPool"] = [](Node &node) {
    return poolAll(node, [&](const Tensor &x, auto dims) {
      return reduceWith<ap::VectorNormOp>(x, dims, getNormOrder(node));
    });
  };
}

} // namespace autopar::onnx
