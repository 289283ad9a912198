#include "Support.h"

#include "autopar/Dialect/Origin.h"

namespace autopar::importer {

void refuse(const Twine &reason) { throw Error(reason.str()); }

std::string cite(StringRef name) {
  constexpr size_t longest = 200;
  std::string text = name.take_front(longest).str();
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' '; }, '?');
  return "'" + toUtf8(text) + (name.size() > longest ? "...'" : "'");
}

std::string citeAll(ArrayRef<std::string> names) {
  constexpr size_t most = 8;
  std::string text = llvm::join(llvm::map_to_vector(names.take_front(most), cite), ", ");
  return names.size() > most ? text + " and " + std::to_string(names.size() - most) + " more"
                             : text;
}

std::string show(ArrayRef<int64_t> shape) {
  constexpr size_t most = 32;
  auto sizes = llvm::map_to_vector(shape.take_front(most), llvm::itostr);
  return "[" + llvm::join(sizes, ", ") + (shape.size() > most ? ", ...]" : "]");
}

std::string show(Type type) {
  std::string text;
  llvm::raw_string_ostream(text) << type;
  return text;
}

void Budget::spend(int64_t steps) {
  spent += steps;
  require(!isSpent(), "the model expands to more ops and constants than a file of its size may");
}

void checkShape(ArrayRef<int64_t> shape) {
  constexpr size_t mostDims = 16;
  require(shape.size() <= mostDims, "a tensor has " + Twine(shape.size()) +
                                        " dimensions, and at most " + Twine(mostDims) + " work");
  double count = 1;
  for (int64_t size : shape) {
    if (size < 0)
      refuse("the shape " + show(shape) + " has a negative size");
    count *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  if (count > 0x1p48)
    refuse("the shape " + show(shape) + " has more than 2^48 elements");
}

int64_t toDim(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank,
          "axis " + Twine(axis) + " is out of range for " + Twine(rank) + " dimensions");
  return axis < 0 ? axis + rank : axis;
}

Dims toDims(ArrayRef<int64_t> axes, int64_t rank) {
  Dims dims;
  for (int64_t axis : axes) {
    int64_t dim = toDim(axis, rank);
    require(!llvm::is_contained(dims, dim), "axis " + Twine(axis) + " is named twice");
    dims.push_back(dim);
  }
  return dims;
}

Dims replaceDim(ArrayRef<int64_t> shape, int64_t dim, ArrayRef<int64_t> sizes) {
  Dims result(shape.take_front(dim));
  llvm::append_range(result, sizes);
  llvm::append_range(result, shape.drop_front(dim + 1));
  checkShape(result);
  return result;
}

void requireShape(const Tensor &x, ArrayRef<int64_t> shape, StringRef subject) {
  if (x.shape() != shape)
    refuse(subject + " has the shape " + show(x.shape()) + ", but needs " + show(shape));
}

void requireElement(const Tensor &x, Type element) {
  if (x.element() != element)
    refuse("an input holds " + show(x.element()) + " where " + show(element) + " is needed");
}

Dims broadcastShapes(ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  Dims shape(a.size() < b.size() ? b : a);
  for (auto [size, other] :
       llvm::zip(llvm::reverse(shape), llvm::reverse(a.size() < b.size() ? a : b))) {
    if (size != other && size != 1 && other != 1)
      refuse("the shapes " + show(a) + " and " + show(b) + " do not broadcast");
    size = size == 1 ? other : size;
  }
  checkShape(shape);
  return shape;
}

Tensor stretch(const Tensor &x, ArrayRef<int64_t> shape) {
  if (ArrayRef(broadcastShapes(x.shape(), shape)) != shape)
    refuse("the shape " + show(x.shape()) + " does not broadcast to " + show(shape));
  return x.broadcastTrailing(shape);
}

Tensors unify(Tensors tensors) {
  Dims shape;
  for (const Tensor &x : tensors) {
    requireElement(x, tensors.front().element());
    shape = broadcastShapes(shape, x.shape());
  }
  for (Tensor &x : tensors)
    x = x.broadcastTrailing(shape);
  return tensors;
}

Tensor concat(ArrayRef<Tensor> parts, int64_t dim) {
  const Tensor &first = parts.front();
  Dims shape = replaceDim(first.shape(), dim, 0);
  SmallVector<Value> kept;
  for (const Tensor &part : parts) {
    requireElement(part, first.element());
    if (part.rank() != first.rank() || replaceDim(part.shape(), dim, shape[dim]) != shape)
      refuse("the shapes " + show(first.shape()) + " and " + show(part.shape()) +
             " cannot be joined along axis " + Twine(dim));
    shape = replaceDim(shape, dim, shape[dim] + part.shape()[dim]);
    if (part.shape()[dim] > 0)
      kept.push_back(part);
  }
  return kept.empty() ? first : first.make<ap::ConcatOp>(first.type().clone(shape), kept, dim);
}

Tensor take(const Tensor &x, int64_t dim, const Tensor &index) {
  Dims shape = replaceDim(x.shape(), dim, index.shape()), dims = dimRange(0, dim);
  dims.push_back(-1);
  llvm::append_range(dims, dimRange(dim + index.rank(), std::ssize(shape)));
  Value positions = index.broadcast(shape, dimRange(dim, dim + index.rank()));
  return x.make<ap::GatherOp>(x.type().clone(shape), x, ValueRange(positions), dims);
}

Tensor moveLast(const Tensor &x, int64_t dim) {
  Dims order = otherDims(x.rank(), dim);
  order.push_back(dim);
  return x.transpose(order);
}

Tensor spread(const Tensor &reduced, ArrayRef<int64_t> shape, ArrayRef<int64_t> dims) {
  return reduced.broadcast(shape, otherDims(std::ssize(shape), dims));
}

int64_t countAlong(const Tensor &x, ArrayRef<int64_t> dims) {
  return ShapedType::getNumElements(pick(x.shape(), dims));
}

Tensor mean(const Tensor &x, ArrayRef<int64_t> dims) {
  return x.sum(dims) / static_cast<double>(countAlong(x, dims));
}

Tensor atLeast(const Tensor &x, const Tensor &bound) {
  return select(x.is(Predicate::Lt, bound), bound, x);
}

Tensor atMost(const Tensor &x, const Tensor &bound) {
  return select(x.is(Predicate::Gt, bound), bound, x);
}

} // namespace autopar::importer
