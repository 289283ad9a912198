// The ops that cut, extend or overwrite tensors along a dimension.

#include "Import/Formulas/Shapes.h"
#include "Import/Paddle/Node.h"

namespace autopar::paddle {

namespace {
struct Range {
  int64_t dim, start, end, step;

  Tensor cut(const Tensor &x) const { return sliceAlong(x, dim, start, end, step); }
};
} // namespace

/// `dropped` are the dimensions that an integer indexes.
static SmallVector<Range> getRanges(Node &node, const Tensor &x, StringRef stepsName,
                                    ArrayRef<int64_t> dropped) {
  Dims dims = toDims(node.integers("axes"), x.rank());
  Dims starts = node.integers("starts"), ends = node.integers("ends");
  Dims steps = node.integers(stepsName, Dims(dims.size(), 1));
  require(llvm::all_equal({starts.size(), ends.size(), dims.size(), steps.size()}),
          "its starts, ends, axes and steps differ in length");
  SmallVector<Range> ranges;
  for (auto [dim, start, end, step] : llvm::zip_equal(dims, starts, ends, steps)) {
    // The index -1 is written as the range from -1 to 0.
    if (start == -1 && end == 0 && llvm::is_contained(dropped, dim))
      end = INT64_MAX;
    // In Paddle 2, a range that runs backwards to -1 ends before the first element.
    if (step < 0 && end == -1 && node.isFromPaddle2())
      end = INT32_MIN;
    ranges.push_back({dim, start, end, step});
  }
  return ranges;
}

static Tensor dropUnits(const Tensor &x, ArrayRef<int64_t> dims) {
  require(countAlong(x, dims) == 1, "an index is out of range");
  return x.reshape(pick(x.shape(), otherDims(x.rank(), dims)));
}

static Tensor lowerSlice(Node &node) {
  Tensor x = node.any("x");
  Dims dropped = toDims(node.integers("decrease_axis", {}), x.rank());
  for (const Range &range : getRanges(node, x, "strides", dropped))
    x = range.cut(x);
  return dropUnits(x, dropped);
}

/// The new elements, in the shape of the region that they overwrite.
static Tensor getAssigned(Node &node, RankedTensorType region, ArrayRef<int64_t> dropped) {
  node.ignore("none_axes dtype shape values");
  Tensor value;
  if (node.has("tensor")) {
    value = node.input("tensor").to(region.getElementType());
  } else {
    Dims shape = node.integers("shape");
    checkShape(shape);
    Array array{region.clone(shape).clone(node.builder.getF64Type()), node.numbers("values")};
    require(std::ssize(array.values) == array.type.getNumElements(),
            "its values do not fit their shape");
    value = array.values.size() == 1
                ? buildFull(node.builder, region.clone(Dims()), array.values[0])
                : buildConstant(node.builder, array).to(region.getElementType());
  }
  // The value broadcasts to the region as indexing shows it: without `dropped`, and with new axes.
  Dims shown = pick(region.getShape(), otherDims(region.getRank(), dropped));
  for (int64_t axis : node.integers("none_axes", {})) {
    int64_t before = llvm::count_if(dropped, [&](int64_t dim) { return dim < axis; });
    shown.insert(shown.begin() + std::clamp<int64_t>(axis - before, 0, std::ssize(shown)), 1);
    checkShape(shown);
  }
  while (value.shape().size() > shown.size() && value.shape()[0] == 1)
    value = value.reshape(value.shape().drop_front());
  return stretch(value, shown).reshape(region.getShape());
}

static Tensor lowerSetValue(Node &node) {
  Tensor x = node.input("x"), region = x;
  Dims dropped = toDims(node.integers("decrease_axes", {}), x.rank());
  SmallVector<Range> ranges = getRanges(node, x, "steps", dropped);
  for (const Range &range : ranges)
    region = range.cut(region);
  require(countAlong(region, dropped) == 1, "an index is out of range");
  if (sizeOf(region) == 0) {
    node.ignore("none_axes dtype shape values tensor");
    return x;
  }
  Tensor value = getAssigned(node, region.type(), dropped);
  Tensor isInside = Tensor::splat(node.builder, x.type().clone(node.builder.getI1Type()), 1);
  for (auto [dim, start, end, step] : ranges) {
    int64_t size = x.shape()[dim], count = region.shape()[dim];
    int64_t first = std::clamp<int64_t>(start < 0 ? start + size : start, 0, size - 1);
    auto stride = static_cast<double>(count == 1 ? 1 : step);
    Tensor offset = Tensor::iota(node.builder, size, 0) - static_cast<double>(first);
    Tensor source = offset / stride;
    Tensor hits = (source * stride).is(Predicate::Eq, offset) & source.is(Predicate::Ge, 0) &
                  source.is(Predicate::Lt, static_cast<double>(count));
    value = stride == 1 ? value.pad(dim, first, size) : take(value, dim, where(hits, source));
    isInside = isInside & hits.broadcast(x.shape(), dim);
  }
  return select(isInside, value, x);
}

static Tensor lowerSplit(Node &node) {
  Tensor x = node.any("x");
  int64_t dim = toDim(node.integer("axis", 0), x.rank()), total = x.shape()[dim];
  Dims sizes = node.integers("sections", {});
  if (int64_t count = node.integer("num", 0); sizes.empty()) {
    require(count > 0 && count <= total,
            Twine(total) + " elements do not form " + Twine(count) + " parts");
    node.entry.budget.spend(count);
    sizes.assign(count, total / count);
  } else if (int64_t *open = llvm::find(sizes, -1); open != sizes.end()) {
    *open = toInteger(total - 1 - std::accumulate(sizes.begin(), sizes.end(), Number(0)));
  }
  node.setResult(0, splitInto(x, dim, sizes));
  return {};
}

static Tensor lowerUnbind(Node &node) {
  node.ignore("num");
  Tensor x = node.input("x");
  int64_t dim = toDim(node.integer("axis", 0), x.rank());
  node.entry.budget.spend(x.shape()[dim]);
  Tensors parts;
  for (int64_t at = 0; at < x.shape()[dim]; ++at)
    parts.push_back(getPart(x, dim, at));
  node.setResult(0, parts);
  return {};
}

static Tensor lowerFlip(Node &node) {
  Tensor x = node.input("x");
  for (int64_t dim : toDims(node.integers("axis"), x.rank()))
    x = sliceAlong(x, dim, -1, -x.shape()[dim] - 1, -1);
  return x;
}

static Tensor lowerRoll(Node &node) {
  Tensor input = node.input("x");
  Dims axes = node.integers("axis", {}), shifts = node.integers("shifts");
  Tensor x = axes.empty() ? input.reshape(sizeOf(input)) : input;
  axes.resize(std::max<size_t>(axes.size(), 1));
  require(axes.size() == shifts.size(), "it needs one shift for each axis");
  for (auto [dim, shift] : llvm::zip_equal(toDims(axes, x.rank()), shifts)) {
    int64_t size = x.shape()[dim], moved = (shift % size + size) % size;
    x = concat({x.slice(dim, size - moved, moved), x.slice(dim, 0, size - moved)}, dim);
  }
  return x.reshape(input.shape());
}

/// `paddings` has the counts before and after each of `dims` in turn.
static Tensor padPairs(Node &node, const Tensor &x, ArrayRef<int64_t> dims, StringRef mode) {
  Dims pairs = node.integers("paddings"), pads;
  require(pairs.size() == 2 * dims.size(), "it needs two paddings for each axis");
  for (size_t side : {0, 1})
    for (size_t number = 0; number < dims.size(); ++number)
      pads.push_back(pairs[2 * number + side]);
  return padAlong(x, dims, pads, mode,
                  node.has("pad_value") ? node.fill("pad_value", x.type().clone(Dims()))
                                        : Tensor());
}

static Tensor lowerPad3d(Node &node) {
  Tensor x = node.input("x");
  require(x.rank() == 5, "it needs an input of 5 dimensions");
  StringRef mode = node.choice("mode", {"constant", "reflect", "replicate", "circular"});
  bool isLast = node.choice("data_format", {"NCDHW", "NDHWC"}) == "NDHWC";
  return padPairs(node, x, isLast ? Dims{3, 2, 1} : Dims{4, 3, 2},
                  mode == "replicate"  ? "edge"
                  : mode == "circular" ? "wrap"
                                       : mode);
}

void addRanges(Lowerings &table) {
  table["slice"] = table["strided_slice"] = {"x starts ends strides", lowerSlice};
  table["set_value"] = {"x starts ends steps", lowerSetValue};
  table["set_value_with_tensor"] = {"x tensor starts ends steps", lowerSetValue};
  table["split"] = {"x sections axis", lowerSplit};
  table["split_with_num"] = {"x axis", lowerSplit};
  table["unbind"] = table["unstack"] = {"x", lowerUnbind};
  table["flip"] = {"x", lowerFlip};
  table["roll"] = {"x shifts", lowerRoll};
  table["pad3d"] = {"x paddings", lowerPad3d};
  table["pad"] = {"x pad_value", [](Node &node) {
                    Tensor x = node.input("x");
                    return padPairs(node, x, dimRange(0, x.rank()), "constant");
                  }};
}

} // namespace autopar::paddle
