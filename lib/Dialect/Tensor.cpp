#include "autopar/Dialect/Ops.h"

namespace autopar {

Tensor Tensor::splat(TensorBuilder &builder, RankedTensorType type, double value) {
  Attribute scalar = getScalarAttr(type.getElementType(), value);
  return {builder, ap::ConstantOp::create(builder, DenseElementsAttr::get(type, scalar))};
}

Tensor Tensor::iota(TensorBuilder &builder, ArrayRef<int64_t> shape, int64_t dim) {
  auto type = RankedTensorType::get(shape, builder.getI64Type());
  return {builder, ap::IotaOp::create(builder, type, dim)};
}

Tensor Tensor::to(Type element) const { return make<ap::ConvertOp>(type().clone(element), value); }

Tensor Tensor::is(Predicate predicate, const Tensor &other) const {
  return make<ap::CompareOp>(predicate, value, other.value);
}

Tensor Tensor::broadcast(ArrayRef<int64_t> shape, ArrayRef<int64_t> dims) const {
  return make<ap::BroadcastOp>(type().clone(shape), value, dims);
}

Tensor Tensor::broadcastLeading(ArrayRef<int64_t> shape) const {
  return broadcast(shape, dimRange(0, rank()));
}

Tensor Tensor::broadcastTrailing(ArrayRef<int64_t> shape) const {
  return broadcast(shape, dimRange(std::ssize(shape) - rank(), std::ssize(shape)));
}

Tensor Tensor::reshape(ArrayRef<int64_t> shape) const {
  return make<ap::ReshapeOp>(type().clone(shape), value);
}

Tensor Tensor::transpose(ArrayRef<int64_t> dims) const {
  return make<ap::TransposeOp>(type().clone(pick(shape(), dims)), value, dims);
}

RankedTensorType resize(RankedTensorType type, int64_t dim, int64_t size) {
  SmallVector<int64_t> shape(type.getShape());
  shape[dim] = size;
  return type.clone(shape);
}

Tensor Tensor::slice(int64_t dim, int64_t start, int64_t size) const {
  return make<ap::SliceOp>(resize(type(), dim, size), value, dim, start);
}

Tensor Tensor::pad(int64_t dim, int64_t start, int64_t size) const {
  return make<ap::PadOp>(resize(type(), dim, size), value, dim, start);
}

Tensor Tensor::reduce(Combiner combiner, ArrayRef<int64_t> dims) const {
  return make<ap::ReduceOp>(type().clone(pick(shape(), otherDims(rank(), dims))), combiner, value,
                            dims);
}

Tensor Tensor::reduceAll(Combiner combiner) const { return reduce(combiner, dimRange(0, rank())); }

template <typename Op>
static Tensor combine(const Tensor &x, const Tensor &y) {
  return x.make<Op>(Value(x), Value(y));
}

Tensor operator-(const Tensor &x) { return x.map<ap::NegOp>(); }
Tensor operator+(const Tensor &x, const Tensor &y) { return combine<ap::AddOp>(x, y); }
Tensor operator-(const Tensor &x, const Tensor &y) { return combine<ap::SubOp>(x, y); }
Tensor operator*(const Tensor &x, const Tensor &y) { return combine<ap::MulOp>(x, y); }
Tensor operator/(const Tensor &x, const Tensor &y) { return combine<ap::DivOp>(x, y); }
Tensor operator&(const Tensor &x, const Tensor &y) { return combine<ap::AndOp>(x, y); }
Tensor operator|(const Tensor &x, const Tensor &y) { return combine<ap::OrOp>(x, y); }

Tensor select(const Tensor &condition, const Tensor &onTrue, const Tensor &onFalse) {
  return condition.make<ap::SelectOp>(Value(condition), Value(onTrue), Value(onFalse));
}

Tensor dot(const Tensor &lhs, StringRef lhsLetters, const Tensor &rhs, StringRef rhsLetters,
           StringRef resultLetters) {
  auto shape = llvm::map_to_vector(resultLetters, [&](char letter) {
    return lhsLetters.contains(letter) ? lhs.shape()[lhsLetters.find(letter)]
                                       : rhs.shape()[rhsLetters.find(letter)];
  });
  std::string equation = (lhsLetters + "," + rhsLetters + "->" + resultLetters).str();
  return lhs.make<ap::DotOp>(lhs.type().clone(shape), equation, Value(lhs), Value(rhs),
                             ValueRange());
}

SmallVector<int64_t> otherDims(int64_t rank, ArrayRef<int64_t> dims) {
  return llvm::filter_to_vector(dimRange(0, rank),
                                [&](int64_t dim) { return !llvm::is_contained(dims, dim); });
}

} // namespace autopar
