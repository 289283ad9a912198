// Convolutions and pools.

#include "Import/Formulas/Windows.h"
#include "Import/Onnx/Node.h"

namespace autopar::onnx {

static Dims getExtents(Node &node, StringRef name, ArrayRef<int64_t> otherwise, int64_t least) {
  return checkExtents(name, node.getInts(name, otherwise), otherwise.size(), least);
}

static Window getWindow(Node &node, const Tensor &x, ArrayRef<int64_t> defaultSizes) {
  size_t rank = x.rank() - 2;
  Window window{x.shape().drop_front(2), getExtents(node, "kernel_shape", defaultSizes, 1),
                getExtents(node, "strides", Dims(rank, 1), 1),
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

template <bool isTransposed>
static Tensor lowerConv(Node &node) {
  Tensor x = checkImages(node.floats(0)), weight = node.floats(1);
  int64_t groups = node.getInt("group", 1);
  checkFilter(x, weight, groups, isTransposed);
  Window window = getWindow(node, x, weight.shape().drop_front(2));
  require(ArrayRef(window.sizes) == weight.shape().drop_front(2),
          "kernel_shape is not that of the weight");
  Tensor bias = node.has(2) ? node.floats(2) : Tensor();
  if (!isTransposed)
    return convolve(x, weight, bias, window, groups);
  size_t rank = window.input.size();
  Dims extra = getExtents(node, "output_padding", Dims(rank, 0), 0), asked;
  if (node.find("output_shape", AttributeProto::INTS))
    asked = getExtents(node, "output_shape", Dims(rank, 1), 1);
  return convolveTransposed(x, weight, bias, window, groups, extra, asked);
}

template <Combiner combiner>
static Tensor lowerPool(Node &node) {
  Tensor x = checkImages(node.floats(0));
  node.get("kernel_shape", AttributeProto::INTS);
  Window window = getWindow(node, x, x.shape().drop_front(2));
  Dims counts = window.slide({}, node.getFlag("ceil_mode"));
  if (combiner == Combiner::Sum)
    return averageWindows(x, window, counts, node.getFlag("count_include_pad"));
  // This concerns only the indices, which are refused where they are used.
  node.getInt("storage_order", 0);
  return pool(combiner, x, window, counts);
}

template <Combiner combiner>
static Tensor poolAll(Node &node, Tensor x) {
  require(x.rank() >= 2, "it needs an input with a batch and channels");
  Dims dims = dimRange(2, x.rank()), shape(x.shape().take_front(2));
  shape.resize(x.rank(), 1);
  return (combiner == Combiner::Sum ? mean(x, dims) : x.reduce(combiner, dims)).reshape(shape);
}

void addWindows(Lowerings &table) {
  table["Conv"] = lowerConv<false>;
  table["ConvTranspose"] = lowerConv<true>;
  table["MaxPool"] = lowerPool<Combiner::Max>;
  table["AveragePool"] = lowerPool<Combiner::Sum>;
  table["GlobalMaxPool"] = lowerWidened<poolAll<Combiner::Max>>;
  table["GlobalAveragePool"] = lowerWidened<poolAll<Combiner::Sum>>;
}

} // namespace autopar::onnx
