#include "Array.h"

#include <cmath>

namespace autopar::importer {

Number toNumber(const APFloat &value) { return FloatAttr::getValueAsDouble(value); }

Number toNumber(const APInt &value, Type element) {
  if (element.isInteger(1))
    return value.isZero() ? 0 : 1;
  return element.isUnsignedInteger() ? static_cast<Number>(value.getZExtValue())
                                     : static_cast<Number>(value.getSExtValue());
}

APFloat toFloat(Number value, Type element) {
  APFloat result(static_cast<double>(value));
  bool losesInfo = false;
  result.convert(cast<FloatType>(element).getFloatSemantics(), APFloat::rmNearestTiesToEven,
                 &losesInfo);
  return result;
}

Array Array::fromBytes(RankedTensorType type, StringRef bytes) {
  Array array{type};
  array.values.reserve(type.getNumElements());
  Type element = type.getElementType();
  auto real = dyn_cast<FloatType>(element);
  size_t width = getByteWidth(element);
  for (size_t offset = 0; offset < bytes.size(); offset += width) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + offset, width);
    APInt bits(8 * width, word);
    array.values.push_back(real ? toNumber(APFloat(real.getFloatSemantics(), bits))
                                : toNumber(bits, element));
  }
  return array;
}

Number &Array::at(ArrayRef<int64_t> index) {
  int64_t offset = 0;
  for (auto [position, size] : llvm::zip_equal(index, type.getShape()))
    offset = offset * size + position;
  return values[offset];
}

void forEachIndex(ArrayRef<int64_t> shape, function_ref<void(ArrayRef<int64_t>)> visit) {
  Dims index(shape.size());
  for (int64_t left = ShapedType::getNumElements(shape); left > 0; --left) {
    visit(index);
    for (int64_t dim = std::ssize(shape) - 1; dim >= 0 && ++index[dim] == shape[dim]; --dim)
      index[dim] = 0;
  }
}

/// Cuts a dimension to size 1 if the array only repeats along it.
static void dropRepeats(Array &array, int64_t dim) {
  ArrayRef<int64_t> shape = array.type.getShape();
  int64_t inner = ShapedType::getNumElements(shape.drop_front(dim + 1)), run = inner * shape[dim];
  std::vector<Number> kept;
  for (int64_t offset = 0; offset < std::ssize(array.values); ++offset) {
    Number value = array.values[offset];
    if (offset % run < inner)
      kept.push_back(value);
    else if (Number first = array.values[offset - inner];
             value != first || std::signbit(value) != std::signbit(first))
      return;
  }
  array = {resize(array.type, dim, 1), std::move(kept)};
}

/// Returns null unless the array counts along one dimension in even steps.
static Tensor buildRamp(TensorBuilder &builder, const Array &array, ArrayRef<int64_t> fullShape) {
  const std::vector<Number> &values = array.values;
  const int64_t *along = llvm::find(array.type.getShape(), std::ssize(values));
  if (!array.type.getElementType().isSignlessInteger(64) || values.size() < 2 ||
      along == array.type.getShape().end())
    return {};
  Number start = values[0], step = values[1] - start;
  for (auto [position, value] : llvm::enumerate(values))
    if (value != start + step * static_cast<Number>(position) || std::abs(value) > 0x1p48)
      return {};
  Tensor iota = Tensor::iota(builder, fullShape, along - array.type.getShape().begin());
  return iota * static_cast<double>(step) + static_cast<double>(start);
}

Tensor buildConstant(TensorBuilder &builder, const Array &array) {
  if (array.values.empty())
    return Tensor::splat(builder, array.type, 0);
  Array core = array;
  for (int64_t dim = 0; dim < array.type.getRank(); ++dim)
    if (array.type.getDimSize(dim) > 1)
      dropRepeats(core, dim);
  if (Tensor ramp = buildRamp(builder, core, array.type.getShape()))
    return ramp;

  Type element = core.type.getElementType();
  auto asFloat = [&](Number value) { return toFloat(value, element); };
  auto asInteger = [&](Number value) {
    auto bits = value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value))
                          : static_cast<uint64_t>(value);
    return APInt(64, bits).trunc(element.getIntOrFloatBitWidth());
  };
  DenseElementsAttr elements =
      element.isFloat()
          ? DenseElementsAttr::get(core.type, llvm::map_to_vector(core.values, asFloat))
          : DenseElementsAttr::get(core.type, llvm::map_to_vector(core.values, asInteger));
  return Tensor(builder, ap::ConstantOp::create(builder, elements))
      .broadcastLeading(array.type.getShape());
}

Tensor buildIntegers(TensorBuilder &builder, ArrayRef<int64_t> shape, ArrayRef<int64_t> values) {
  auto type = RankedTensorType::get(shape, builder.getI64Type());
  return buildConstant(builder, {type, {values.begin(), values.end()}});
}

} // namespace autopar::importer
