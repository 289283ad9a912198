#include "Convolutions.h"

#include "Import/Formulas/Patches.h"

namespace autopar::paddle {

Window getWindow(Node &node, ArrayRef<int64_t> input, Dims sizes) {
  size_t rank = input.size();
  auto get = [&](StringRef name) {
    return checkExtents(name, node.integers(name, Dims(rank, 1)), rank, 1);
  };
  Window window{input,          checkExtents("the window", std::move(sizes), rank, 1),
                get("strides"), get("dilations"),
                Dims(rank),     Dims(rank)};
  Dims pads = node.integers("paddings", Dims(rank));
  StringRef algorithm = node.choice("padding_algorithm", {"EXPLICIT", "SAME", "VALID"});
  if (algorithm == "SAME") {
    // Paddle drops the dilation here.
    llvm::fill(window.dilations, 1);
    window.padding = Padding::SameUpper;
    window.slide({}, /*roundsUp=*/false);
    window.padding = Padding::Given;
  } else if (algorithm == "EXPLICIT") {
    size_t each = pads.size() == rank ? 1 : 2;
    checkExtents("paddings", pads, each * rank, 0);
    for (size_t dim = 0; dim < rank; ++dim)
      std::tie(window.before[dim], window.after[dim]) =
          std::pair(pads[each * dim], pads[each * dim + each - 1]);
  }
  return window;
}

template <bool isTransposed>
static Tensor lowerConv(Node &node) {
  ChannelOrder order(node);
  Tensor x = checkImages(order.enter(node.floats("x"))), filter = node.floats("filter");
  int64_t groups = node.integer("groups", 1);
  checkFilter(x, filter, groups, isTransposed);
  Window window = getWindow(node, x.shape().drop_front(2), Dims(filter.shape().drop_front(2)));
  if (!isTransposed)
    return order.leave(convolve(x, filter, node.optional("bias"), window, groups));

  size_t rank = window.input.size();
  Dims extra = node.integers("output_padding", {}), asked = node.integers("output_size", {});
  if (extra.empty() || !asked.empty())
    extra.assign(rank, 0);
  if (!asked.empty())
    for (auto [dim, size] : llvm::enumerate(checkExtents("output_size", asked, rank, 1)))
      extra[dim] =
          size + window.before[dim] + window.after[dim] - window.getReach(dim, window.input[dim]);
  return order.leave(convolveTransposed(x, filter, node.optional("bias"), window, groups,
                                        checkExtents("output_padding", extra, rank, 0)));
}

/// `unfold` and `fold` list their paddings as top, left, bottom and right.
static Window getPatchWindow(Node &node, ArrayRef<int64_t> input) {
  auto get = [&](StringRef name) { return checkExtents(name, node.integers(name), 2, 1); };
  Dims pads = checkExtents("paddings", node.integers("paddings"), 4, 0);
  return {input,
          get("kernel_sizes"),
          get("strides"),
          get("dilations"),
          {pads[0], pads[1]},
          {pads[2], pads[3]}};
}

static Tensor lowerUnfold(Node &node) {
  Tensor x = checkImages(node.floats("x"));
  require(x.rank() == 4, "it needs an input of 4 dimensions");
  Window window = getPatchWindow(node, x.shape().drop_front(2));
  Dims counts = window.slide({}, /*roundsUp=*/false);
  Dims shape{x.shape()[0], counts[0], window.sizes[0], counts[1], window.sizes[1], x.shape()[1]};
  checkShape(shape);
  return x
      .make<ap::UnfoldOp>(x.type().clone(shape), moveLast(x, 1), window.strides, window.before,
                          window.dilations)
      .transpose({0, 5, 2, 4, 1, 3})
      .reshape({shape[0], shape[5] * shape[2] * shape[4], counts[0] * counts[1]});
}

static Tensor lowerFold(Node &node) {
  Dims sizes = checkExtents("output_sizes", node.integers("output_sizes"), 2, 1);
  return foldPatches(node.floats("x"), getPatchWindow(node, sizes));
}

void addConvolutions(Lowerings &table) {
  for (StringRef name : {"conv2d", "depthwise_conv2d", "conv3d"}) {
    table[name] = {"x filter", lowerConv<false>};
    table[name.str() + "_transpose"] = {"x filter output_size", lowerConv<true>};
  }
  table["unfold"] = {"x", lowerUnfold};
  table["fold"] = {"x", lowerFold};
}

} // namespace autopar::paddle
