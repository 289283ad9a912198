#include "Shapes.h"

#include <cmath>

namespace autopar::importer {

Tensor sliceAlong(const Tensor &x, int64_t dim, int64_t start, int64_t end, int64_t step) {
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

Tensors splitInto(const Tensor &x, int64_t dim, ArrayRef<int64_t> sizes) {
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

Tensor getPart(const Tensor &x, int64_t dim, int64_t at) {
  return x.slice(dim, at, 1).reshape(replaceDim(x.shape(), dim, {}));
}

Tensor repeatEach(const Tensor &x, int64_t dim, int64_t count) {
  if (count == 1)
    return x;
  int64_t size = x.shape()[dim];
  Tensor copies = spread(x, replaceDim(x.shape(), dim, {size, count}), dim + 1);
  return copies.reshape(replaceDim(x.shape(), dim, size * count));
}

Tensor stack(Tensors parts, int64_t dim) {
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

Tensor padAlong(const Tensor &input, ArrayRef<int64_t> dims, ArrayRef<int64_t> pads, StringRef mode,
                Tensor value) {
  Tensor x = input;
  require(pads.size() == 2 * dims.size(), "it needs two pads for each axis");
  if (!value)
    value = Tensor::splat(x.getBuilder(), x.type().clone(Dims()), 0);
  require(sizeOf(value) == 1, "the constant value is not one number");
  requireElement(value, x.element());

  for (auto [dim, before, after] : llvm::zip(dims, pads, pads.drop_front(dims.size()))) {
    Number kept =
        Number(x.shape()[dim]) + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
    if (kept <= 0 || std::max(before, after) > int64_t{1} << 48)
      refuse("the pads " + show(pads) + " do not fit the shape " + show(input.shape()));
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
      Tensor at = Tensor::iota(x.getBuilder(), total, 0) - static_cast<double>(front);
      x = take(x, dim, getRepeated(mode, at, size));
    } else {
      x = getSplat(value) == 0 ? x.pad(dim, front, total)
                               : concat({fill(front), x, fill(back)}, dim);
    }
  }
  return x;
}

Tensor reshapeTo(const Tensor &x, ArrayRef<int64_t> asked, bool keepsZeros) {
  Dims shape(asked);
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

Tensor tile(Tensor x, ArrayRef<int64_t> repeats) {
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

Tensor permute(const Tensor &x, ArrayRef<int64_t> axes) {
  Dims order = toDims(axes, x.rank());
  if (std::ssize(order) != x.rank())
    refuse("perm " + show(order) + " does not order the shape " + show(x.shape()));
  return x.transpose(order);
}

Tensor moveBlocks(const Tensor &x, int64_t side, bool toDepth, bool blockIsMajor) {
  require(x.rank() == 4, "it needs an input of 4 dimensions");
  int64_t n = x.shape()[0], c = x.shape()[1], h = x.shape()[2], w = x.shape()[3];
  if (side < 1 ||
      (toDepth ? h % side != 0 || w % side != 0 : c % side != 0 || c / side % side != 0))
    refuse("the shape " + show(x.shape()) + " has no blocks of side " + Twine(side));
  if (toDepth)
    return x.reshape({n, c, h / side, side, w / side, side})
        .transpose(blockIsMajor ? Dims{0, 3, 5, 1, 2, 4} : Dims{0, 1, 3, 5, 2, 4})
        .reshape({n, c * side * side, h / side, w / side});
  c /= side * side;
  Tensor blocks = blockIsMajor ? x.reshape({n, side, side, c, h, w}).transpose({0, 3, 4, 1, 5, 2})
                               : x.reshape({n, c, side, side, h, w}).transpose({0, 1, 4, 2, 5, 3});
  return blocks.reshape({n, c, h * side, w * side});
}

Dims keepAsUnits(ArrayRef<int64_t> shape, ArrayRef<int64_t> dims) {
  Dims kept(shape);
  for (int64_t dim : dims)
    kept[dim] = 1;
  return kept;
}

Tensor getDiagonals(const Tensor &x) {
  require(x.rank() >= 2, "it needs an input of at least 2 dimensions");
  return Tensor::iota(x.getBuilder(), x.shape(), x.rank() - 1) -
         Tensor::iota(x.getBuilder(), x.shape(), x.rank() - 2);
}

} // namespace autopar::importer
