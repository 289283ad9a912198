// The ops that read a shape, or rearrange the same elements into another.

#include "Import/Formulas/Shapes.h"
#include "Import/Paddle/Node.h"

namespace autopar::paddle {

static Tensor lowerShape(Node &node) {
  ArrayRef<int64_t> shape = node.any("x").shape();
  Tensor sizes = buildIntegers(node.builder, std::ssize(shape), shape);
  return node.op.name == "shape" ? sizes.to(node.builder.getI32Type()) : sizes;
}

static Tensor lowerFlatten(Node &node) {
  Tensor x = node.any("x");
  if (x.rank() == 0)
    x = x.reshape(1);
  int64_t first = toDim(node.integer("start_axis"), x.rank());
  int64_t last = toDim(node.integer("stop_axis"), x.rank());
  require(first <= last, "start_axis lies after stop_axis");
  Dims shape(x.shape().take_front(first));
  shape.push_back(countAlong(x, dimRange(first, last + 1)));
  llvm::append_range(shape, x.shape().drop_front(last + 1));
  return x.reshape(shape);
}

/// An axis whose size is not 1 stays.
static Tensor lowerSqueeze(Node &node) {
  Tensor x = node.any("x");
  Dims axes = node.integers("axis", {});
  if (x.rank() == 0)
    return x;
  Dims dims = axes.empty() ? dimRange(0, x.rank()) : toDims(axes, x.rank());
  llvm::erase_if(dims, [&](int64_t dim) { return x.shape()[dim] != 1; });
  return x.reshape(pick(x.shape(), otherDims(x.rank(), dims)));
}

/// Each axis counts in the shape that those before it have made.
static Tensor lowerUnsqueeze(Node &node) {
  Tensor x = node.any("x");
  Dims shape(x.shape());
  for (int64_t axis : node.integers("axis")) {
    shape.insert(shape.begin() + toDim(axis, std::ssize(shape) + 1), 1);
    checkShape(shape);
  }
  return x.reshape(shape);
}

static Tensor expandTo(const Tensor &x, Dims shape) {
  for (auto [size, own] : llvm::zip(llvm::reverse(shape), llvm::reverse(x.shape())))
    size = size == -1 ? own : size;
  checkShape(shape);
  return stretch(x, shape);
}

static Tensor lowerExpandAs(Node &node) {
  if (!node.has("y"))
    return expandTo(node.any("x"), node.integers("target_shape"));
  node.ignore("target_shape");
  return stretch(node.any("x"), node.any("y").shape());
}

static Tensor lowerTile(Node &node) {
  Tensor x = node.any("x");
  Dims repeats = node.integers("repeat_times"), shape(x.shape());
  size_t rank = std::max(repeats.size(), shape.size());
  for (Dims *list : {&repeats, &shape})
    list->insert(list->begin(), rank - list->size(), 1);
  checkShape(shape);
  return tile(x.reshape(shape), repeats);
}

static Tensor lowerRepeat(Node &node) {
  node.ignore("output_size");
  Tensor x = node.input("x");
  return repeatEach(x, toDim(node.integer("axis", 0), x.rank()), node.integer("repeats"));
}

static Tensor lowerMeshgrid(Node &node) {
  Tensors lines = node.list("x");
  Dims shape = llvm::map_to_vector(lines, [](const Tensor &x) { return sizeOf(x); });
  checkShape(shape);
  for (auto [dim, line] : llvm::enumerate(lines))
    line = line.reshape(shape[dim]).broadcast(shape, static_cast<int64_t>(dim));
  node.setResult(0, lines);
  return {};
}

template <bool toDepth>
static Tensor lowerPixels(Node &node) {
  ChannelOrder order(node);
  int64_t side = node.integer(toDepth ? "downscale_factor" : "upscale_factor");
  return order.leave(
      moveBlocks(order.enter(node.input("x")), side, toDepth, /*blockIsMajor=*/false));
}

static Tensor lowerChannelShuffle(Node &node) {
  ChannelOrder order(node);
  Tensor x = order.enter(node.input("x"));
  int64_t groups = node.integer("groups"), channels = x.shape()[1];
  require(x.rank() == 4 && groups > 0 && channels % groups == 0,
          "the shape " + show(x.shape()) + " does not form " + Twine(groups) +
              " groups of channels");
  return order.leave(x.reshape(replaceDim(x.shape(), 1, {groups, channels / groups}))
                         .transpose({0, 2, 1, 3, 4})
                         .reshape(x.shape()));
}

void addShapes(Lowerings &table) {
  table["shape"] = table["shape64"] = {"x", lowerShape};
  table["numel"] = {
      "x", [](Node &node) { return buildIntegers(node.builder, {}, sizeOf(node.any("x"))); }};
  table["reshape"] = {"x shape",
                      [](Node &node) { return reshapeTo(node.any("x"), node.integers("shape")); }};
  table["view_shape"] = {
      "x", [](Node &node) { return reshapeTo(node.any("x"), node.integers("dims")); }};
  table["flatten"] = {"x", lowerFlatten};
  table["squeeze"] = {"x axis", lowerSqueeze};
  table["unsqueeze"] = {"x axis", lowerUnsqueeze};
  table["transpose"] = {"x",
                        [](Node &node) { return permute(node.any("x"), node.integers("perm")); }};
  table["expand"] = {"x shape",
                     [](Node &node) { return expandTo(node.any("x"), node.integers("shape")); }};
  table["expand_as"] = {"x y", lowerExpandAs};
  table["tile"] = {"x repeat_times", lowerTile};
  table["repeat_interleave"] = {"x", lowerRepeat};
  table["meshgrid"] = {"x", lowerMeshgrid};
  table["broadcast_tensors"] = {"x", [](Node &node) {
                                  node.setResult(0, unify(node.list("x")));
                                  return Tensor();
                                }};
  table["pixel_shuffle"] = {"x", lowerPixels<false>};
  table["pixel_unshuffle"] = {"x", lowerPixels<true>};
  table["channel_shuffle"] = {"x", lowerChannelShuffle};
}

} // namespace autopar::paddle
