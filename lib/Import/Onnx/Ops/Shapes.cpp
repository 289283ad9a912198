// The ops that read a shape, or rearrange the same elements into another.

#include "Import/Formulas/Shapes.h"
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
  return reshapeTo(node.any(0), node.integers(1), node.getFlag("allowzero"));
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
  return permute(x, node.getInts("perm", reversed));
}

static Tensor lowerExpand(Node &node) {
  Tensor x = node.any(0);
  Dims shape = node.integers(1);
  checkShape(shape);
  return x.broadcastTrailing(broadcastShapes(x.shape(), shape));
}

template <bool toDepth>
static Tensor lowerBlocks(Node &node) {
  return moveBlocks(node.input(0), node.getInt("blocksize"), toDepth,
                    node.getChoice("mode", {"DCR", "CRD"}) == "DCR");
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
  table["Tile"] = [](Node &node) { return tile(node.any(0), node.integers(1)); };
  table["SpaceToDepth"] = lowerBlocks<true>;
  table["DepthToSpace"] = lowerBlocks<false>;
  table["Identity"] = lowerIdentity;
}

} // namespace autopar::onnx
