// The ops that read a shape, or rearrange the same elements into another.

#include "Import/Onnx/Node.h"

namespace autopar::onnx {

static Tensor lowerShape(Node &node) {
  ArrayRef<int64_t> shape = node.any(0).shape();
  int64_t rank = std::ssize(shape);
  auto getBound = [&](StringRef name, int64_t otherwise) {
    int64_t bound = node.getInt(name, otherwise);
    return std::clamp<int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
  };
  int64_t start = getBound("start", 0), count = std::max<int64_t>(getBound("end", rank) - start, 0);
  return buildIntegers(node.builder, count, shape.slice(start, count));
}

static Tensor lowerReshape(Node &node) {
  Tensor x = node.any(0);
  Dims asked = node.integers(1), shape = asked;
  bool keepsZeros = node.getFlag("allowzero");
  int64_t *open = nullptr;
  for (auto [dim, size] : llvm::enumerate(shape)) {
    if (size == 0 && !keepsZeros && dim < x.shape().size())
      size = x.shape()[dim];
    if (size == -1 && !open)
      *(open = &size) = 1;
  }
  checkShape(shape);
  if (int64_t others = ShapedType::getNumElements(shape); open && others > 0)
    *open = sizeOf(x) / others;
  if (ShapedType::getNumElements(shape) != sizeOf(x))
    refuse("the shape " + show(x.shape()) + " cannot become " + show(asked));
  return x.reshape(shape);
}

static Tensor lowerFlatten(Node &node) {
  Tensor x = node.any(0);
  int64_t axis = node.getInt("axis", 1), dim = axis == x.rank() ? axis : toDim(axis, x.rank());
  return x.reshape({countAlong(x, dimRange(0, dim)), countAlong(x, dimRange(dim, x.rank()))});
}

static Tensor lowerSqueeze(Node &node) {
  Tensor x = node.any(0);
  auto isUnit = [&](int64_t dim) { return x.shape()[dim] == 1; };
  Dims dims = node.has(1) ? toDims(node.integers(1), x.rank())
                          : Dims(llvm::filter_to_vector(dimRange(0, x.rank()), isUnit));
  if (!llvm::all_of(dims, isUnit))
    refuse("the axes " + show(dims) + " of the shape " + show(x.shape()) +
           " are not all of size 1");
  return x.reshape(pick(x.shape(), otherDims(x.rank(), dims)));
}

static Tensor lowerUnsqueeze(Node &node) {
  Tensor x = node.any(0);
  Dims axes = node.integers(1), shape(x.rank() + axes.size(), 1);
  checkShape(shape);
  Dims kept = otherDims(std::ssize(shape), toDims(axes, std::ssize(shape)));
  for (auto [dim, size] : llvm::zip_equal(kept, x.shape()))
    shape[dim] = size;
  return x.reshape(shape);
}

static Tensor lowerTranspose(Node &node) {
  Tensor x = node.any(0);
  Dims reversed = llvm::to_vector(llvm::reverse(dimRange(0, x.rank())));
  Dims order = toDims(node.getInts("perm", reversed), x.rank());
  if (std::ssize(order) != x.rank())
    refuse("perm " + show(order) + " does not order the shape " + show(x.shape()));
  return x.transpose(order);
}

static Tensor lowerExpand(Node &node) {
  Tensor x = node.any(0);
  Dims shape = node.integers(1);
  checkShape(shape);
  return x.broadcastTrailing(broadcastShapes(x.shape(), shape));
}

static Tensor lowerTile(Node &node) {
  Tensor x = node.any(0);
  Dims repeats = node.integers(1);
  if (std::ssize(repeats) != x.rank())
    refuse("the repeats " + show(repeats) + " do not fit the shape " + show(x.shape()));
  for (int64_t dim : dimRange(0, x.rank())) {
    int64_t size = x.shape()[dim], count = repeats[dim];
    if (count == 1)
      continue;
    Dims copies = replaceDim(x.shape(), dim, {count, size});
    x = x.broadcast(copies, otherDims(x.rank() + 1, dim))
            .reshape(replaceDim(x.shape(), dim, count * size));
  }
  return x;
}

/// Moves blocks of pixels into channels, or back.
template <bool toDepth>
static Tensor lowerBlocks(Node &node) {
  Tensor x = node.input(0);
  int64_t side = node.getInt("blocksize");
  require(x.rank() == 4, "it needs an input of 4 dimensions");
  int64_t n = x.shape()[0], c = x.shape()[1], h = x.shape()[2], w = x.shape()[3];
  if (side < 1 ||
      (toDepth ? h % side != 0 || w % side != 0 : c % side != 0 || c / side % side != 0))
    refuse("the shape " + show(x.shape()) + " has no blocks of side " + Twine(side));
  bool blockIsMajor = node.getChoice("mode", {"DCR", "CRD"}) == "DCR";
  if (toDepth)
    return x.reshape({n, c, h / side, side, w / side, side})
        .transpose(blockIsMajor ? Dims{0, 3, 5, 1, 2, 4} : Dims{0, 1, 3, 5, 2, 4})
        .reshape({n, c * side * side, h / side, w / side});
  c /= side * side;
  Tensor blocks = blockIsMajor ? x.reshape({n, side, side, c, h, w}).transpose({0, 3, 4, 1, 5, 2})
                               : x.reshape({n, c, side, side, h, w}).transpose({0, 1, 4, 2, 5, 3});
  return blocks.reshape({n, c, h * side, w * side});
}

static Tensor lowerIdentity(Node &node) {
  if (Item item = node.item(0); item.sequence) {
    node.setOutput(0, item);
    return {};
  }
  Tensor x = node.any(0);
  if (node.countOutputs() > 0)
    node.entry.weights.addAlias(x, node.proto.output(0));
  bool detaches = x.element().isFloat() && !getAtenArguments(node.proto, "detach").empty();
  return detaches ? x.map<ap::StopGradientOp>() : x;
}

void addShapes(Lowerings &table) {
  table["Shape"] = lowerShape;
  table["Size"] = [](Node &node) { return buildIntegers(node.builder, {}, sizeOf(node.any(0))); };
  table["Reshape"] = lowerReshape;
  table["Flatten"] = lowerFlatten;
  table["Squeeze"] = lowerSqueeze;
  table["Unsqueeze"] = lowerUnsqueeze;
  table["Transpose"] = lowerTranspose;
  table["Expand"] = lowerExpand;
  table["Tile"] = lowerTile;
  table["SpaceToDepth"] = lowerBlocks<true>;
  table["DepthToSpace"] = lowerBlocks<false>;
  table["Identity"] = lowerIdentity;
}

} // namespace autopar::onnx
