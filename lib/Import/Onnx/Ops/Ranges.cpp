// The ops that cut, join or extend tensors along a dimension.

#include "Import/Onnx/Node.h"

#include <cmath>

namespace autopar::onnx {

static Tensor sliceAlong(const Tensor &x, int64_t dim, int64_t start, int64_t end, int64_t step) {
  require(step != 0, "a step is 0");
  int64_t size = x.shape()[dim];
  if (size == 0)
    return x;
  int64_t last = step > 0 ? size : size - 1;
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, last);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, last - size, last);
  auto count = static_cast<int64_t>(std::max<Number>(std::ceil(Number(end - start) / step), 0));
  if (step == 1 || count <= 1)
    return x.slice(dim, start, count);
  Tensor counter = Tensor::iota(x.getBuilder(), count, 0);
  return take(x, dim, counter * static_cast<double>(step) + static_cast<double>(start));
}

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

static Tensors splitInto(const Tensor &x, int64_t dim, ArrayRef<int64_t> sizes) {
  Tensors parts;
  int64_t start = 0, total = x.shape()[dim];
  for (int64_t size : sizes) {
    if (size < 0 || size > total - start)
      break;
    parts.push_back(x.slice(dim, start, size));
    start += size;
  }
  if (parts.size() != sizes.size() || start != total)
    refuse(Twine(total) + " elements cannot be split into " + show(sizes));
  return parts;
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
  node.setOutput(0, Item{.sequence = std::make_shared<Tensors>(std::move(parts))});
  return {};
}

static Tensor lowerConcatFromSequence(Node &node) {
  Tensors parts = node.sequence(0);
  require(!parts.empty(), "the sequence is empty");
  bool stacks = node.getFlag("new_axis");
  int64_t rank = parts[0].rank(), dim = toDim(node.getInt("axis"), stacks ? rank + 1 : rank);
  if (!stacks)
    return concat(parts, dim);
  ArrayRef<int64_t> each = parts[0].shape();
  Dims shape(each);
  shape.insert(shape.begin() + dim, 1);
  for (Tensor &part : parts) {
    requireShape(part, each, "a tensor of the sequence");
    part = part.reshape(shape);
  }
  return concat(parts, dim);
}

/// Maps the positions `at`, which may lie in the padding, to the elements that they repeat.
static Tensor getRepeated(StringRef mode, const Tensor &at, int64_t size) {
  auto last = static_cast<double>(size - 1), period = mode == "wrap" ? last + 1 : 2 * last;
  if (mode == "edge" || size == 1)
    return atMost(atLeast(at, at.filled(0)), at.filled(last));
  Tensor rest = at.map<ap::ModOp>(at.filled(period));
  return select(rest.is(Predicate::Gt, last), period - rest, rest);
}

static Tensor lowerPad(Node &node) {
  Tensor x = node.input(0);
  StringRef mode = node.getChoice("mode", {"constant", "reflect", "edge", "wrap"});
  Dims pads = node.integers(1);
  Dims dims = node.has(3) ? toDims(node.integers(3), x.rank()) : dimRange(0, x.rank());
  require(pads.size() == 2 * dims.size(), "it needs two pads for each axis");
  Tensor value =
      node.has(2) ? node.input(2) : Tensor::splat(node.builder, x.type().clone(Dims()), 0);
  require(sizeOf(value) == 1, "the constant value is not one number");
  requireElement(value, x.element());

  for (auto [dim, before, after] : llvm::zip(dims, pads, ArrayRef(pads).drop_front(dims.size()))) {
    Number kept =
        Number(x.shape()[dim]) + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
    if (kept <= 0 || std::max(before, after) > int64_t{1} << 48)
      refuse("the pads " + show(pads) + " do not fit the shape " + show(node.input(0).shape()));
    auto size = static_cast<int64_t>(kept);
    x = x.slice(dim, std::max<int64_t>(-before, 0), size);
    int64_t front = std::max<int64_t>(before, 0), back = std::max<int64_t>(after, 0);
    int64_t total = replaceDim(x.shape(), dim, front + size + back)[dim];
    auto fill = [&](int64_t count) {
      return value.reshape({}).broadcastLeading(replaceDim(x.shape(), dim, count));
    };
    if (total == size)
      continue;
    if (mode != "constant") {
      Tensor at = Tensor::iota(node.builder, total, 0) - static_cast<double>(front);
      x = take(x, dim, getRepeated(mode, at, size));
    } else {
      x = getSplat(value) == 0 ? x.pad(dim, front, total)
                               : concat({fill(front), x, fill(back)}, dim);
    }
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
  table["ConcatFromSequence"] = lowerConcatFromSequence;
  table["SequenceConstruct"] = [](Node &node) {
    node.setOutput(0, Item{.sequence = std::make_shared<Tensors>(node.all())});
    return Tensor();
  };
  table["SequenceLength"] = [](Node &node) {
    return buildIntegers(node.builder, {}, std::ssize(node.sequence(0)));
  };
  table["SequenceAt"] = [](Node &node) {
    const Tensors &parts = node.sequence(0);
    int64_t at = node.integer(1), count = std::ssize(parts);
    require(at >= -count && at < count,
            "a sequence of " + Twine(count) + " has no position " + Twine(at));
    return parts[at < 0 ? at + count : at];
  };
}

} // namespace autopar::onnx
