// Convolutions and pools.

#include "Import/Onnx/Node.h"

namespace autopar::onnx {

/// Products of two such numbers cannot overflow.
constexpr int64_t largestExtent = 1 << 30;

static Dims getExtents(Node &node, StringRef name, ArrayRef<int64_t> otherwise, int64_t least) {
  Dims numbers = node.getInts(name, otherwise);
  if (numbers.size() != otherwise.size() ||
      llvm::any_of(numbers, [&](int64_t x) { return x < least || x > largestExtent; }))
    refuse(name + " must be " + Twine(otherwise.size()) + " numbers in [" + Twine(least) +
           ", 2^30], not " + show(numbers));
  return numbers;
}

namespace {
/// How a window slides over the spatial dimensions of `x`.
struct Window {
  Window(Node &node, const Tensor &x, ArrayRef<int64_t> defaultSizes)
      : input(x.shape().drop_front(2)), sizes(getExtents(node, "kernel_shape", defaultSizes, 1)),
        strides(getExtents(node, "strides", Dims(input.size(), 1), 1)),
        dilations(getExtents(node, "dilations", Dims(input.size(), 1), 1)),
        mode(node.getChoice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    Dims pads = getExtents(node, "pads", Dims(2 * input.size(), 0), 0);
    require(mode == "NOTSET" || llvm::sum_of(pads) == 0, "it has both pads and auto_pad");
    before = Dims(ArrayRef(pads).take_front(input.size()));
    after = Dims(ArrayRef(pads).take_back(input.size()));
  }

  bool keepsSize() const { return mode.starts_with("SAME"); }
  /// The length of input that `count` windows reach over.
  int64_t getReach(size_t dim, int64_t count) const {
    return (count - 1) * strides[dim] + (sizes[dim] - 1) * dilations[dim] + 1;
  }
  void sharePadding(size_t dim, int64_t total) {
    total = std::max<int64_t>(total, 0);
    before[dim] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[dim] = total - before[dim];
  }

  /// Appends the number of windows along each dimension to `shape`, and settles the padding.
  Dims slide(Dims shape, bool roundsUp) {
    for (auto [dim, size] : llvm::enumerate(input)) {
      if (keepsSize())
        sharePadding(dim, getReach(dim, llvm::divideCeilSigned(size, strides[dim])) - size);
      int64_t room = size + before[dim] + after[dim] - getReach(dim, 1);
      int64_t moves = llvm::divideFloorSigned(room, strides[dim]);
      // A last window may hang over the end, but must not start in the padding.
      if (roundsUp && mode == "NOTSET" && room % strides[dim] != 0 &&
          (moves + 1) * strides[dim] < size + before[dim])
        ++moves;
      if (moves < 0)
        refuse("the window " + show(sizes) + " does not fit into " + show(input));
      shape.push_back(moves + 1);
    }
    checkShape(shape);
    return shape;
  }

  ArrayRef<int64_t> input;
  Dims sizes, strides, dilations, before, after;
  StringRef mode;
};
} // namespace

static Tensor getImages(Node &node) {
  Tensor x = node.floats(0);
  if (x.rank() < 3 || x.rank() > 5 || *llvm::max_element(x.shape()) > largestExtent)
    refuse("it needs a batch, channels and 1 to 3 spatial dimensions, each of at most 2^30 "
           "elements, not the shape " +
           show(x.shape()));
  return x;
}

static Dims spreadWindows(Node &node, Window &window, Dims shape) {
  size_t rank = window.input.size();
  Dims extra = getExtents(node, "output_padding", Dims(rank, 0), 0);
  bool hasShape = node.find("output_shape", AttributeProto::INTS) != nullptr;
  Dims asked = getExtents(node, "output_shape", Dims(rank, 1), 1);
  for (auto [dim, size] : llvm::enumerate(window.input)) {
    int64_t reach = window.getReach(dim, size) + extra[dim];
    int64_t wanted = hasShape             ? asked[dim]
                     : window.keepsSize() ? size * window.strides[dim]
                                          : reach - window.before[dim] - window.after[dim];
    require(wanted > 0, "its pads leave no elements");
    if (hasShape || window.keepsSize())
      window.sharePadding(dim, reach - wanted);
    shape.push_back(wanted);
  }
  checkShape(shape);
  return shape;
}

template <bool isTransposed>
static Tensor lowerConv(Node &node) {
  Tensor x = getImages(node), weight = node.floats(1);
  int64_t groups = node.getInt("group", 1), channels = x.shape()[1];
  if (weight.rank() != x.rank() || groups < 1 || channels % groups != 0 ||
      (isTransposed ? weight.shape()[0] != channels : weight.shape()[1] != channels / groups))
    refuse("a weight of the shape " + show(weight.shape()) + " in " + Twine(groups) +
           " groups does not fit the input " + show(x.shape()));
  Window window(node, x, weight.shape().drop_front(2));
  require(ArrayRef(window.sizes) == weight.shape().drop_front(2),
          "kernel_shape is not that of the weight");
  Dims shape = isTransposed
                   ? spreadWindows(node, window, {x.shape()[0], weight.shape()[1] * groups})
                   : window.slide({x.shape()[0], weight.shape()[0]}, /*roundsUp=*/false);
  Value bias = node.has(2) ? node.floats(2) : Tensor();
  return x.make<ap::ConvOp>(x.type().clone(shape), x, weight, bias, window.strides, window.before,
                            window.dilations, groups, isTransposed);
}

template <Combiner combiner>
static Tensor lowerPool(Node &node) {
  Tensor x = getImages(node);
  node.get("kernel_shape", AttributeProto::INTS);
  Window window(node, x, x.shape().drop_front(2));
  Dims shape = window.slide(Dims(x.shape().take_front(2)), node.getFlag("ceil_mode"));
  auto pool = [&](const Tensor &images, ArrayRef<int64_t> padding) {
    Dims result(images.shape().take_front(2));
    llvm::append_range(result, llvm::drop_begin(shape, 2));
    return x.make<ap::PoolOp>(images.type().clone(result), combiner, images, window.sizes,
                              window.strides, padding, window.dilations);
  };
  if (combiner == Combiner::Max) {
    // This concerns only the indices, which are refused where they are used.
    node.getInt("storage_order", 0);
    return pool(x, window.before);
  }

  // A mean divides by the sum of a window of ones.
  bool countsPads = node.getFlag("count_include_pad");
  Dims area{1, 1};
  for (auto [size, before, after] : llvm::zip_equal(window.input, window.before, window.after))
    area.push_back(countsPads ? size + before + after : size);
  checkShape(area);
  Tensor sums = pool(x.widened(), window.before);
  Tensor counts = pool(Tensor::splat(node.builder, sums.type().clone(area), 1),
                       countsPads ? Dims(window.input.size(), 0) : window.before);
  return (sums / counts.broadcastLeading(shape)).to(x.element());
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
