// The ops that make constants, patterns and random numbers.

#include "Import/Formulas/Math.h"
#include "Import/Formulas/Shapes.h"
#include "Import/Onnx/Node.h"

namespace autopar::onnx {

static Tensor lowerConstant(Node &node) {
  TensorBuilder &builder = node.builder;
  auto buildFloats = [&](ArrayRef<int64_t> shape, const std::vector<Number> &values) {
    return buildConstant(builder, {RankedTensorType::get(shape, builder.getF32Type()), values});
  };
  if (const AttributeProto *one = node.find("value_int", AttributeProto::INT))
    return buildIntegers(builder, {}, one->i());
  if (const AttributeProto *one = node.find("value_float", AttributeProto::FLOAT))
    return buildFloats({}, {one->f()});
  if (const AttributeProto *list = node.find("value_ints", AttributeProto::INTS))
    return buildIntegers(builder, list->ints_size(), node.getInts("value_ints"));
  if (const AttributeProto *list = node.find("value_floats", AttributeProto::FLOATS))
    return buildFloats(list->floats_size(), {list->floats().begin(), list->floats().end()});
  const AttributeProto *tensor = node.find("value", AttributeProto::TENSOR);
  require(tensor && node.countOutputs() > 0, "only dense tensors of numbers are supported");
  node.setOutput(
      0, {.tensor = node.entry.weights.readConstant(builder, tensor->t(), node.proto.output(0)),
          .narrow = NarrowType::find(tensor->t().data_type())});
  return {};
}

static Tensor lowerConstantOfShape(Node &node) {
  Dims shape = node.integers(0);
  checkShape(shape);
  const AttributeProto *given = node.find("value", AttributeProto::TENSOR);
  if (!given)
    return Tensor::splat(node.builder, RankedTensorType::get(shape, node.builder.getF32Type()), 0);
  Tensor value = node.entry.weights.readConstant(node.builder, given->t(), "value");
  require(sizeOf(value) == 1, "its value is not one number");
  node.setOutput(0, {.tensor = value.reshape({}).broadcastLeading(shape),
                     .narrow = NarrowType::find(given->t().data_type())});
  return {};
}

static Tensor lowerRange(Node &node) {
  Number start = node.scalar(0), limit = node.scalar(1), step = node.scalar(2);
  Type element = node.any(0).element();
  requireElement(node.any(1), element);
  requireElement(node.any(2), element);
  Type wide = getAccumulatorType(element);
  if (element.isFloat())
    wide = node.getPrecision("stash_type", wide);
  return buildRange(node.builder, start, limit, step, element, wide);
}

static Type getAskedType(Node &node, Type otherwise) {
  const AttributeProto *dtype = node.find("dtype", AttributeProto::INT);
  return dtype ? getElementType(node.builder.getContext(), dtype->i()) : otherwise;
}

static Tensor lowerOneHot(Node &node) {
  Tensor index = node.input(0).to(node.builder.getI64Type()), values = node.input(2);
  requireShape(values, 2, "the list of values");
  int64_t depth = node.integer(1), dim = toDim(node.getInt("axis", -1), index.rank() + 1);
  Dims shape(index.shape());
  shape.insert(shape.begin() + dim, depth);
  checkShape(shape);
  if (node.opset >= 11)
    index = select(index.is(Predicate::Lt, 0), index + static_cast<double>(depth), index);
  auto fill = [&](int64_t at) {
    return values.slice(0, at, 1).reshape({}).broadcastLeading(shape);
  };
  Tensor isOn = Tensor::iota(node.builder, shape, dim).is(Predicate::Eq, spread(index, shape, dim));
  return select(isOn, fill(1), fill(0));
}

// Random numbers

static void warnOfSeed(Node &node, AttributeProto::Kind kind) {
  if (node.find("seed", kind))
    node.entry.warnings.insert(
        "the seed of " + cite(node.proto.op_type()) +
        " nodes is not used; the strategy's seed decides all random numbers");
}

static Tensor drawUniform(Node &node, ArrayRef<int64_t> shape) {
  warnOfSeed(node, AttributeProto::FLOAT);
  return node.entry.drawUniform(shape);
}

template <bool isNormal, bool isLike>
static Tensor lowerRandom(Node &node) {
  if (!isLike)
    node.get("shape", AttributeProto::INTS);
  Dims shape = isLike ? Dims(node.input(0).shape()) : node.getInts("shape");
  checkShape(shape);
  Type element = getAskedType(node, isLike ? node.input(0).element() : node.builder.getF32Type());
  require(element.isFloat(), "it gives only floating-point numbers");
  if (!isNormal) {
    double low = node.getFloat("low", 0);
    return (drawUniform(node, shape) * (node.getFloat("high", 1) - low) + low).to(element);
  }
  warnOfSeed(node, AttributeProto::FLOAT);
  Tensor normal = node.entry.drawNormal(shape);
  return (normal * node.getFloat("scale", 1) + node.getFloat("mean", 0)).to(element);
}

/// Before opset 12 a node has no training mode, but PyTorch writes one only for a model in that
/// mode.
static Tensor lowerDropout(Node &node) {
  Tensor x = node.floats(0);
  bool drops =
      node.opset < 12 ? node.entry.weights.areFromPyTorch() : node.has(2) && node.scalar(2) != 0;
  double rate = node.opset < 12 ? node.getFloat("ratio", 0.5) : 0.5;
  node.ignore(1);
  if (drops && node.has(1))
    rate = static_cast<double>(node.scalar(1));
  if (drops)
    warnOfSeed(node, AttributeProto::INT);
  else
    node.getInt("seed", 0);
  int64_t id = node.entry.nextRandomId++;
  auto drop = [&](const Tensor &y) {
    return drops && node.entry.isTraining ? y.map<ap::DropoutOp>(rate, id) : y;
  };
  if (!node.isUsed(1))
    return drop(x);
  Tensor factors = drop(x.widened().filled(1)), isKept = factors.is(Predicate::Ne, 0);
  node.setOutput(1, node.opset < 10 ? isKept.to(x.element()) : isKept);
  return where(isKept, x.widened() * factors).to(x.element());
}

/// Exporters spell a range with this op before opset 11.
static Tensor lowerNonZero(Node &node) {
  const Array *known = node.entry.folder.find(node.any(0));
  require(known, shapeDependsOnData);
  int64_t rank = known->type.getRank();
  node.entry.budget.spend(std::ssize(known->values) * rank / 8);
  Dims positions;
  int64_t count = 0;
  forEachIndex(known->type.getShape(), [&](ArrayRef<int64_t> at) {
    if (known->at(at) == 0)
      return;
    llvm::append_range(positions, at);
    ++count;
  });
  return buildIntegers(node.builder, {count, rank}, positions).transpose({1, 0});
}

void addCreation(Lowerings &table) {
  table["Constant"] = lowerConstant;
  table["ConstantOfShape"] = lowerConstantOfShape;
  table["Range"] = lowerRange;
  table["NonZero"] = lowerNonZero;
  table["OneHot"] = lowerOneHot;
  table["EyeLike"] = [](Node &node) {
    Tensor x = node.input(0);
    auto diagonal = static_cast<double>(node.getInt("k", 0));
    return getDiagonals(x).is(Predicate::Eq, diagonal).to(getAskedType(node, x.element()));
  };
  table["Trilu"] = [](Node &node) {
    Predicate keeps = node.getFlag("upper", true) ? Predicate::Ge : Predicate::Le;
    auto diagonal = static_cast<double>(node.has(1) ? node.integer(1) : 0);
    return where(getDiagonals(node.input(0)).is(keeps, diagonal), node.input(0));
  };
  table["RandomUniform"] = lowerRandom<false, false>;
  table["RandomUniformLike"] = lowerRandom<false, true>;
  table["RandomNormal"] = lowerRandom<true, false>;
  table["RandomNormalLike"] = lowerRandom<true, true>;
  table["Bernoulli"] = [](Node &node) {
    Tensor chance = node.floats(0), drawn = drawUniform(node, chance.shape());
    return drawn.is(Predicate::Lt, chance.to(drawn.element()))
        .to(getAskedType(node, chance.element()));
  };
  table["Dropout"] = lowerDropout;
}

} // namespace autopar::onnx
