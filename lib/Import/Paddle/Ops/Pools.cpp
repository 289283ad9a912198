#include "Convolutions.h"
#include "Import/Formulas/Indexing.h"
#include "Import/Formulas/Math.h"
#include "Import/Formulas/Patches.h"
#include "Import/Formulas/Shapes.h"

namespace autopar::paddle {

namespace {
/// The windows along one dimension, each from its element of `starts` to before that of `ends`.
struct Spans {
  /// [window, element]. A short window repeats its last element.
  Tensor getPositions() const {
    Dims shape{sizeOf(starts), longest};
    checkShape(shape);
    return atMost(starts.broadcastLeading(shape) + Tensor::iota(starts.getBuilder(), shape, 1),
                  ends.broadcastLeading(shape) - 1);
  }

  Tensor starts, ends;
  int64_t longest;
};
} // namespace

static Spans getAdaptiveSpans(TensorBuilder &builder, int64_t size, int64_t count) {
  auto length = static_cast<double>(size), parts = static_cast<double>(count);
  Tensor number = Tensor::iota(builder, count, 0);
  return {number * length / parts, ((number + 1) * length + (parts - 1)) / parts,
          std::min(size, llvm::divideCeilSigned(size, count) + 1)};
}

/// Gives each spatial dimension as two: the windows, and a window's elements.
static Tensor gatherWindows(Tensor x, ArrayRef<Spans> spans) {
  for (int64_t dim = std::ssize(spans) - 1; dim >= 0; --dim)
    x = take(x, x.rank() - 2 * (std::ssize(spans) - 1 - dim) - 1, spans[dim].getPositions());
  return x;
}

/// The position in its channel's flattened image of the first element that is each maximum.
static Tensor findMaxima(const Tensor &x, const Tensor &maxima, ArrayRef<Spans> spans) {
  ArrayRef<int64_t> area = x.shape().drop_front(2);
  Tensor windows = gatherWindows(x, spans);
  Tensor positions =
      gatherWindows(Tensor::iota(x.getBuilder(), ShapedType::getNumElements(area), 0).reshape(area),
                    spans)
          .broadcastTrailing(windows.shape());
  Dims inner =
      llvm::map_to_vector(dimRange(0, std::ssize(spans)), [](int64_t dim) { return 3 + 2 * dim; });
  Tensor isBelow = windows.is(Predicate::Lt, spread(maxima, windows.shape(), inner));
  return select(isBelow, positions.filled(static_cast<double>(sizeOf(x))), positions)
      .reduce(Combiner::Min, inner)
      .to(x.getBuilder().getI32Type());
}

/// Windows of unequal lengths are first laid side by side at one length.
static Tensor poolAdaptively(Node &node, const Tensor &input, const Dims &counts, bool takesMax) {
  node.ignore("strides paddings padding_algorithm ceil_mode exclusive");
  size_t rank = counts.size();
  if (!takesMax && llvm::all_of(counts, [](int64_t count) { return count == 1; })) {
    Dims dims = dimRange(2, input.rank());
    return mean(input, dims).reshape(keepAsUnits(input.shape(), dims));
  }
  Tensor x = input;
  SmallVector<Spans> spans;
  Dims lengths;
  for (int64_t dim : dimRange(2, x.rank())) {
    int64_t size = x.shape()[dim], count = counts[dim - 2];
    const Spans &own = spans.emplace_back(getAdaptiveSpans(node.builder, size, count));
    lengths.push_back(size % count == 0 ? size / count : own.longest);
    if (size % count == 0) {
      x = takesMax ? x : x / static_cast<double>(lengths.back());
      continue;
    }
    Tensor positions = own.getPositions();
    Tensor windows = take(x, dim, positions);
    if (!takesMax) {
      Tensor length = (own.ends - own.starts).broadcastLeading(positions.shape());
      Tensor isOwn = Tensor::iota(node.builder, positions.shape(), 1).is(Predicate::Lt, length);
      windows = where(isOwn.broadcast(windows.shape(), {dim, dim + 1}),
                      windows / length.to(x.element()).broadcast(windows.shape(), {dim, dim + 1}));
    }
    x = windows.reshape(replaceDim(x.shape(), dim, count * own.longest));
  }
  Window window{x.shape().drop_front(2), lengths, lengths, Dims(rank, 1), Dims(rank), Dims(rank)};
  Tensor y = pool(takesMax ? Combiner::Max : Combiner::Sum, x, window, counts);
  if (takesMax && node.isUsed(1))
    node.setResult(1, {findMaxima(input, y, spans)});
  return y;
}

static Tensor poolWindows(Node &node, const Tensor &x, Dims sizes, StringRef kind) {
  Window window = getWindow(node, x.shape().drop_front(2), std::move(sizes));
  require(llvm::all_equal(window.dilations) && window.dilations[0] == 1,
          "dilations are not supported");
  bool roundsUp = node.flag("ceil_mode"), countsPads = !node.flag("exclusive", true);
  Dims counts;
  for (auto [size, length, stride, before, after] :
       llvm::zip_equal(window.input, window.sizes, window.strides, window.before, window.after)) {
    int64_t room = size + before + after - length + (roundsUp ? stride - 1 : 0);
    require(room >= 0,
            "the window " + show(window.sizes) + " does not fit into " + show(window.input));
    require(room / stride * stride < size + before && before < length,
            "a window lies wholly in the padding, where Paddle gives no meaningful value");
    counts.push_back(room / stride + 1);
  }
  if (kind == "avg") {
    // The count takes the padding at the end to be as long as that at the start.
    window.after = window.before;
    return averageWindows(x, window, counts, countsPads);
  }
  if (kind == "lp") {
    double order = node.real("norm_type", 2);
    Tensor sums = pool(Combiner::Sum, power(x, x.filled(order)), window, counts);
    return power(sums, sums.filled(1 / order));
  }
  Tensor y = pool(Combiner::Max, x, window, counts);
  if (node.isUsed(1))
    node.setResult(1, {findPooled(x, y, window).to(node.builder.getI32Type())});
  return y;
}

static Tensor lowerPool(Node &node) {
  ChannelOrder order(node);
  Tensor input = checkImages(order.enter(node.floats("x")));
  StringRef kind = node.choice("pooling_type", {"max", "avg", "lp"});
  Tensor x = kind == "max" ? input : input.widened();
  size_t rank = x.rank() - 2;
  Dims sizes = node.integers("kernel_size");
  bool isGlobal = node.flag("global_pooling"), isAdaptive = node.flag("adaptive") || isGlobal;
  require(!isAdaptive || kind != "lp", "an adaptive lp pool is not supported");
  Tensor y = isAdaptive
                 ? poolAdaptively(node, x,
                                  isGlobal ? Dims(rank, 1)
                                           : checkExtents("the output's size", sizes, rank, 1),
                                  kind == "max")
                 : poolWindows(node, x, sizes, kind);
  return order.leave(y.to(input.element()));
}

static Tensor lowerUnpool(Node &node) {
  node.ignore("kernel_size ksize strides padding paddings");
  node.choice("unpooling_type", {"max"});
  node.choice("data_format", {"NCHW", "NCDHW"});
  Tensor x = checkImages(node.floats("x")), index = node.indices("indices");
  requireShape(index, x.shape(), "the tensor of indices");
  Dims shape(x.shape().take_front(2));
  llvm::append_range(shape,
                     checkExtents("output_size", node.integers("output_size"), x.rank() - 2, 1));
  checkShape(shape);
  auto flatten = [](const Tensor &y) { return reshapeTo(y, {0, 0, -1}); };
  Tensor image = flatten(Tensor::splat(node.builder, x.type().clone(shape), 0));
  return lookUpElements(node.entry, image, flatten(index), 2)
      .scatter(image, flatten(x), /*adds=*/false)
      .reshape(shape);
}

void addPools(Lowerings &table) {
  for (StringRef name :
       {"pool2d", "pool3d", "lp_pool2d", "max_pool2d_with_index", "max_pool3d_with_index"})
    table[name] = {"x kernel_size", lowerPool};
  table["unpool"] = table["unpool3d"] = {"x indices output_size", lowerUnpool};
}

} // namespace autopar::paddle
