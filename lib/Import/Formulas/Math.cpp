#include "Math.h"

#include <cmath>

namespace autopar::importer {

/// The common exponents need no call of `pow`, and keep integers exact.
Tensor power(Tensor base, Tensor exponent) {
  Type element = base.element();
  Dims shape = broadcastShapes(base.shape(), exponent.shape());
  base = base.broadcastTrailing(shape).widened();
  std::optional<double> fixed = getSplat(exponent);
  if (fixed && llvm::is_contained({1.0, 2.0, 3.0, 4.0}, *fixed)) {
    Tensor product = base;
    for (int factors = 1; factors < *fixed; ++factors)
      product = product * base;
    return product.to(element);
  }
  if (!element.isFloat())
    base = base.to(base.getBuilder().getF64Type());
  exponent = exponent.to(base.element()).broadcastTrailing(shape);
  return base.map<ap::PowOp>(exponent).to(element);
}

/// Each bit of the count stands for a shift by a constant, which is a product or an exact quotient.
Tensor shiftBits(const Tensor &number, const Tensor &count, bool isLeft) {
  Tensors both = unify({number, count});
  Tensor x = both[0], by = both[1];
  require(!x.element().isFloat() && !x.element().isInteger(1), "it shifts only integers");
  unsigned width = x.element().getIntOrFloatBitWidth();
  for (unsigned places = 1; places < width; places *= 2) {
    double factor = std::ldexp(1, static_cast<int>(places));
    x = select((by & by.filled(places)).is(Predicate::Ne, 0),
               isLeft ? x * factor : (x - (x & x.filled(factor - 1))) / factor, x);
  }
  Tensor sign = isLeft ? x.filled(0) : -x.is(Predicate::Lt, 0).to(x.element());
  return select(by.is(Predicate::Ge, 0) & by.is(Predicate::Lt, width), x, sign);
}

Tensors getDivision(EntryState &entry, const Tensor &dividend, const Tensor &divisor) {
  Tensors x = unify({dividend, divisor});
  if (divisor.element().isFloat())
    return x;
  const Array *known = entry.folder.find(divisor);
  if (!known || llvm::is_contained(known->values, 0))
    ap::AssertOp::create(entry.builder, divisor.is(Predicate::Ne, 0), "integer division by zero");
  return x;
}

Tensor choose(Tensor condition, const Tensor &first, const Tensor &second) {
  TensorBuilder &builder = condition.getBuilder();
  requireElement(condition, builder.getI1Type());
  Tensors x = unify({first, second});
  Dims shape = broadcastShapes(condition.shape(), x[0].shape());
  condition = condition.broadcastTrailing(shape);
  Tensor onTrue = x[0].broadcastTrailing(shape), onFalse = x[1].broadcastTrailing(shape);
  if (!onTrue.element().isFloat())
    return select(condition, onTrue, onFalse);
  // Not folded: a weight behind the branch that is never taken still has a gradient, of zero.
  return {builder, ap::SelectOp::create(builder, condition, onTrue, onFalse)};
}

Tensor buildRange(TensorBuilder &builder, Number start, Number limit, Number step, Type element,
                  Type wide) {
  // The quotient is rounded to the inputs' precision first, so [0, 0.6) in steps of 0.2 has 3.
  Number steps = (limit - start) / step;
  if (element.isFloat())
    steps = toNumber(toFloat(steps, getAccumulatorType(element)));
  require(step != 0 && steps <= 0x1p48, "the range has no end, or more than 2^48 elements");
  auto count = static_cast<int64_t>(std::max<Number>(std::ceil(steps), 0));
  auto fill = [&](Number value) {
    return buildConstant(builder, {RankedTensorType::get({}, wide), {value}})
        .broadcastLeading(count);
  };
  return (Tensor::iota(builder, count, 0).to(wide) * fill(step) + fill(start)).to(element);
}

Tensor sumCumulatively(Tensor x, int64_t dim, bool isExclusive, bool reverses) {
  int64_t size = x.shape()[dim];
  if (isExclusive)
    x = x.pad(dim, reverses ? 0 : 1, size + 1).slice(dim, reverses ? 1 : 0, size);
  return x.map<ap::ScanOp>(dim, reverses);
}

std::pair<Tensor, Tensor> takeTop(const Tensor &x, int64_t dim, int64_t count, bool takesLargest) {
  int64_t size = x.shape()[dim];
  require(count >= 1 && count <= size, "it cannot take " + Twine(count) + " of " + Twine(size));
  Tensor rows = moveLast(x, dim);
  int64_t last = x.rank() - 1;
  Type positions = resize(rows.type(), last, count).clone(x.getBuilder().getI64Type());
  Dims restored = dimRange(0, last), dims = dimRange(0, x.rank());
  restored.insert(restored.begin() + dim, last);
  dims[dim] = -1;
  Tensor order = x.make<ap::SortOp>(positions, rows, takesLargest).transpose(restored);
  return {x.make<ap::GatherOp>(x.type().clone(order.shape()), x, ValueRange{order}, dims), order};
}

Tensor rotatePairs(const Tensor &x, const Tensor &cosine, const Tensor &sine, bool interleaves) {
  ArrayRef<int64_t> shape = cosine.shape();
  int64_t last = x.rank() - 1, half = shape.back(), pairDim = interleaves ? last + 1 : last;
  Tensor pairs = x.reshape(replaceDim(shape, last, interleaves ? Dims{half, 2} : Dims{2, half}));
  Dims single = replaceDim(pairs.shape(), pairDim, 1);
  Tensor a = pairs.slice(pairDim, 0, 1).reshape(shape),
         b = pairs.slice(pairDim, 1, 1).reshape(shape);
  Tensor turned = concat(
      {(a * cosine - b * sine).reshape(single), (a * sine + b * cosine).reshape(single)}, pairDim);
  return turned.reshape(x.shape());
}

} // namespace autopar::importer
