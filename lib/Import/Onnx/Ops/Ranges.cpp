// The ops that cut, join or extend tensors along a dimension.

#include "Import/Formulas/Shapes.h"
#include "Import/Onnx/Node.h"

namespace autopar::onnx {

static Tensor lowerSlice(Node &node) {
  Tensor x = node.any(0);
  Dims starts = node.integers(1), ends = node.integers(2);
  Dims dims = toDims(node.has(3) ? node.integers(3) : dimRange(0, std::ssize(starts)), x.rank());
  Dims steps = node.has(4) ? node.integers(4) : Dims(starts.size(), 1);
  require(llvm::all_equal({starts.size(), ends.size(), dims.size(), steps.size()}),
          "its starts, ends, axes and steps differ in length");
  for (auto [dim, start, end, step] : llvm::zip_equal(dims, starts, ends, steps))
    x = sliceAlong(x, dim, start, end, step);
  return x;
}

/// Cuts `total` into `count` parts of `size`. The last parts may be shorter.
static Dims getEvenSizes(Node &node, int64_t total, int64_t size, int64_t count) {
  node.entry.budget.spend(count);
  return llvm::map_to_vector(dimRange(0, count), [&](int64_t part) {
    return std::clamp<int64_t>(total - part * size, 0, size);
  });
}

static Tensor lowerSplit(Node &node) {
  Tensor x = node.any(0);
  int64_t dim = toDim(node.getInt("axis", 0), x.rank()), total = x.shape()[dim];
  int64_t count = node.countOutputs();
  require(count > 0 && node.getInt("num_outputs", count) == count,
          "num_outputs is not the number of its outputs");
  Dims sizes = node.has(1) ? node.integers(1)
                           : getEvenSizes(node, total, llvm::divideCeilSigned(total, count), count);
  require(std::ssize(sizes) == count, "it needs one size for each output");
  for (auto [number, part] : llvm::enumerate(splitInto(x, dim, sizes)))
    node.setOutput(static_cast<int>(number), part);
  return {};
}

static Tensor lowerSplitToSequence(Node &node) {
  Tensor x = node.input(0);
  int64_t dim = toDim(node.getInt("axis", 0), x.rank()), total = x.shape()[dim];
  Dims sizes = node.has(1) ? node.integers(1) : Dims{1};
  if (!node.has(1) || node.any(1).rank() == 0) {
    require(sizes[0] > 0, "the size of a part must be positive");
    sizes = getEvenSizes(node, total, sizes[0], llvm::divideCeilSigned(total, sizes[0]));
  }
  Tensors parts = splitInto(x, dim, sizes);
  if (!node.getFlag("keepdims", true) && !node.has(1))
    for (Tensor &part : parts)
      part = part.reshape(replaceDim(x.shape(), dim, {}));
  node.setOutput(0, asSequence(std::move(parts)));
  return {};
}

static Tensor lowerPad(Node &node) {
  Tensor x = node.input(0);
  StringRef mode = node.getChoice("mode", {"constant", "reflect", "edge", "wrap"});
  Dims pads = node.integers(1);
  Dims dims = node.has(3) ? toDims(node.integers(3), x.rank()) : dimRange(0, x.rank());
  return padAlong(x, dims, pads, mode, node.has(2) ? node.input(2) : Tensor());
}

/// An odd element is cut from the end, or added there.
static Tensor lowerCenterCropPad(Node &node) {
  Tensor x = node.input(0);
  Dims dims = toDims(node.getInts("axes", dimRange(0, x.rank())), x.rank()),
       sizes = node.integers(1);
  checkShape(sizes);
  require(sizes.size() == dims.size(), "it needs a size for each axis");
  for (auto [dim, size] : llvm::zip_equal(dims, sizes)) {
    int64_t growth = size - x.shape()[dim];
    x = padAlong(x, dim, {growth / 2, growth - growth / 2}, "constant");
  }
  return x;
}

void addRanges(Lowerings &table) {
  table["Slice"] = lowerSlice;
  table["Split"] = lowerSplit;
  table["Pad"] = lowerPad;
  table["Concat"] = [](Node &node) {
    return concat(node.all(), toDim(node.getInt("axis"), node.any(0).rank()));
  };
  table["SplitToSequence"] = lowerSplitToSequence;
  table["CenterCropPad"] = lowerCenterCropPad;
}

} // namespace autopar::onnx
