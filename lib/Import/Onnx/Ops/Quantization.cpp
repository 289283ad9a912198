// Casts and quantization. Quantized ops are computed in floats that hold their integers exactly.

#include "Import/Formulas/Matmuls.h"
#include "Import/Onnx/Ops/Windows.h"

#include <cmath>

namespace autopar::onnx {

static Tensor convertInput(Node &node, Type element, const NarrowType *narrow) {
  bool saturates = node.getFlag("saturate", true);
  StringRef rounding = node.getChoice("round_mode", {"up", "down", "nearest"});
  Tensor x = node.any(0);
  node.setOutput(0, {.tensor = narrow ? narrow->convert(x, saturates, rounding) : x.to(element),
                     .narrow = narrow});
  return {};
}

/// Lays a scale or a zero point over `shape`: one number, one for each position on the node's axis,
/// or one for each block of positions.
static Tensor spreadByAxis(Node &node, const Tensor &given, ArrayRef<int64_t> shape) {
  int64_t axis = node.getInt("axis", 1), block = node.getInt("block_size", 0);
  require(block >= 0, "block_size is negative");
  if (sizeOf(given) == 1)
    return given.reshape({}).broadcastLeading(shape);
  int64_t dim = toDim(axis, std::ssize(shape)), size = shape[dim];
  if (block == 0) {
    requireShape(given, size, "a scale or zero point");
    return given.broadcast(shape, dim);
  }
  block = std::min(block, size);
  int64_t count = llvm::divideCeilSigned(size, block);
  requireShape(given, replaceDim(shape, dim, count), "a scale or zero point");
  return spread(given, replaceDim(shape, dim, {count, block}), dim + 1)
      .reshape(replaceDim(shape, dim, count * block))
      .slice(dim, 0, size);
}

static Tensor getByAxis(Node &node, int number, Type element) {
  ArrayRef<int64_t> shape = node.input(0).shape();
  if (number == 2 && !node.has(2))
    return Tensor::splat(node.builder, RankedTensorType::get(shape, element), 0);
  return spreadByAxis(node, node.input(number).to(element), shape);
}

static Tensor lowerQuantize(Node &node) {
  MLIRContext *context = node.builder.getContext();
  constexpr int64_t uint8Code = 2;
  int64_t code = node.getInt("output_dtype", 0), precisionCode = node.getInt("precision", 0);
  Type element = node.has(2) && !code ? node.input(2).element()
                                      : getElementType(context, code ? code : uint8Code);
  const NarrowType *narrow = code ? NarrowType::find(code) : node.item(2).narrow;
  if (node.has(2))
    requireElement(node.input(2), element);
  require(narrow || (!element.isFloat() && !element.isInteger(1) && getByteWidth(element) <= 2),
          "it cannot quantize to " + show(element));
  Type precision = precisionCode ? getElementType(context, precisionCode) : node.input(1).element();
  if (!precision.isFloat() || (!precisionCode && node.item(1).narrow))
    precision = node.builder.getF32Type();

  Tensor scaled = (node.input(0).to(precision) / getByAxis(node, 1, precision)).widened();
  Tensor shifted = (element.isFloat() ? scaled : scaled.map<ap::RoundOp>()) +
                   getByAxis(node, 2, scaled.element());
  bool saturates = node.getFlag("saturate", true);
  // A conversion to an integer type saturates.
  Tensor clamped = narrow ? atMost(atLeast(shifted, shifted.filled(narrow->getLeast())),
                                   shifted.filled(narrow->getLargest()))
                          : shifted.to(element).to(shifted.element());
  Tensor y =
      element.isFloat() ? narrow->convert(shifted, saturates, "nearest") : clamped.to(element);
  node.entry.unrounded[y] = where(clamped.is(Predicate::Eq, shifted), scaled);
  node.setOutput(0, {.tensor = y, .narrow = narrow});
  return {};
}

/// After `QuantizeLinear`, the gradient passes the rounding but not the clamp, as it does in
/// quantization-aware training.
static Tensor lowerDequantize(Node &node) {
  Tensor x = node.input(0);
  int64_t code = node.getInt("output_dtype", 0);
  Type element = code                  ? getElementType(node.builder.getContext(), code)
                 : node.item(1).narrow ? node.builder.getF32Type()
                                       : node.input(1).element();
  require(element.isFloat(), "it gives only floating-point numbers");
  Type wide = getAccumulatorType(element);
  Tensor steps = x.to(wide) - getByAxis(node, 2, wide);
  if (Tensor unrounded = node.entry.unrounded.lookup(x))
    steps = steps.map<ap::StraightThroughOp>(unrounded.to(wide));
  else if (!node.entry.unrounded.empty() &&
           !isa<ap::ReadOp, ap::ConstantOp, ap::BroadcastOp>(Value(x).getDefiningOp()))
    node.entry.integerOps.insert("the ops between QuantizeLinear and DequantizeLinear");
  node.setOutput(0, (steps * getByAxis(node, 1, wide)).to(element));
  return {};
}

static Tensor lowerDynamicQuantize(Node &node) {
  Tensor x = node.floats(0).widened();
  Type bytes = node.builder.getIntegerType(8, /*isSigned=*/false);
  Tensor least = x.reduceAll(Combiner::Min), zero = least.filled(0);
  least = least.map<ap::MinOp>(zero);
  Tensor scale = avoidZero((x.reduceAll(Combiner::Max).map<ap::MaxOp>(zero) - least) / 255)
                     .map<ap::StopGradientOp>();
  Tensor origin = (-least / scale).map<ap::RoundOp>().to(bytes);
  node.setOutput(1, scale);
  node.setOutput(2, origin);
  Tensor scaled = x / scale.broadcastLeading(x.shape());
  Tensor y =
      (scaled.map<ap::RoundOp>() + origin.to(x.element()).broadcastLeading(x.shape())).to(bytes);
  node.entry.unrounded[y] = scaled;
  return y;
}

/// A scale or a zero point as f64, laid over `shape`. A list runs along `dim`.
static Tensor getSpread(Node &node, int number, ArrayRef<int64_t> shape, int64_t dim) {
  Tensor given = node.input(number).to(node.builder.getF64Type());
  if (sizeOf(given) == 1)
    return given.reshape({}).broadcastLeading(shape);
  if (given.rank() != 1)
    return stretch(given, shape);
  dim = toDim(dim, std::ssize(shape));
  requireShape(given, shape[dim], "input " + std::to_string(number));
  return given.broadcast(shape, dim);
}

static Tensor getCentred(Node &node, int number, int zeroPoint, int64_t dim) {
  node.entry.integerOps.insert(node.proto.op_type());
  Tensor x = node.input(number).to(node.builder.getF64Type());
  return node.has(zeroPoint) ? x - getSpread(node, zeroPoint, x.shape(), dim) : x;
}

/// Quantizes the `sums` of a QLinear op, whose two factors have a scale for each position on their
/// own dimension of the result.
static Tensor requantize(Node &node, const Tensor &sums, int64_t firstDim, int64_t secondDim) {
  Type element = node.input(7).element();
  require(!element.isFloat() && !node.item(7).narrow, "it gives only 8-bit integers");
  auto get = [&](int number, int64_t dim) { return getSpread(node, number, sums.shape(), dim); };
  Tensor factor = get(1, firstDim) * get(4, secondDim) / get(6, firstDim);
  return ((sums * factor.to(node.builder.getF32Type()).to(sums.element())).map<ap::RoundOp>() +
          get(7, firstDim))
      .to(element);
}

static Tensor lowerQuantizedConv(Node &node) {
  Tensor bias = node.has(8) ? node.input(8).to(node.builder.getF64Type()) : Tensor();
  return requantize(
      node, applyConv(node, getCentred(node, 0, 2, 1), getCentred(node, 3, 5, 0), bias), 1, 1);
}

void addQuantization(Lowerings &table) {
  table["Cast"] = [](Node &node) {
    int64_t code = node.getInt("to");
    return convertInput(node, getElementType(node.builder.getContext(), code),
                        NarrowType::find(code));
  };
  table["CastLike"] = [](Node &node) {
    return convertInput(node, node.any(1).element(), node.item(1).narrow);
  };
  table["QuantizeLinear"] = lowerQuantize;
  table["DequantizeLinear"] = lowerDequantize;
  table["DynamicQuantizeLinear"] = lowerDynamicQuantize;
  table["MatMulInteger"] = [](Node &node) {
    return matmul(getCentred(node, 0, 2, -2), getCentred(node, 1, 3, -1))
        .to(node.builder.getI32Type());
  };
  table["ConvInteger"] = [](Node &node) {
    return applyConv(node, getCentred(node, 0, 2, 1), getCentred(node, 1, 3, 0), {})
        .map<ap::RoundOp>()
        .to(node.builder.getI32Type());
  };
  table["QLinearMatMul"] = [](Node &node) {
    return requantize(node, matmul(getCentred(node, 0, 2, -2), getCentred(node, 3, 5, -1)), -2, -1);
  };
  table["QLinearConv"] = lowerQuantizedConv;
}

} // namespace autopar::onnx
