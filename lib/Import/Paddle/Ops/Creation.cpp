// The ops that make constants and patterns.

#include "Import/Formulas/Math.h"
#include "Import/Formulas/Shapes.h"
#include "Import/Paddle/Node.h"

namespace autopar::paddle {

static RankedTensorType getAskedType(Node &node, ArrayRef<int64_t> shape, Type otherwise = {}) {
  checkShape(shape);
  return RankedTensorType::get(
      shape, node.element("dtype", otherwise ? otherwise : node.builder.getF32Type()));
}

static Tensor lowerFull(Node &node) {
  node.ignore("output");
  RankedTensorType type = getAskedType(node, node.integers("shape"));
  // Only this op gives its value a gradient.
  if (node.op.name == "full_with_tensor" && node.entry.isTrained(node.input("value")))
    return reshapeTo(node.input("value"), {})
        .to(type.getElementType())
        .broadcastLeading(type.getShape());
  return node.fill("value", type);
}

static Tensor lowerFullLike(Node &node) {
  Tensor x = node.any("x");
  RankedTensorType type = getAskedType(node, x.shape(), x.element());
  return node.has("value") ? node.fill("value", type) : buildFull(node.builder, type, 0);
}

static Tensor lowerFullLikeBatch(Node &node) {
  Tensor x = node.any("x");
  Dims shape = node.integers("shape");
  shape[toDim(node.integer("output_dim_idx", 0), std::ssize(shape))] =
      x.shape()[toDim(node.integer("input_dim_idx", 0), x.rank())];
  return node.fill("value", getAskedType(node, shape));
}

static Tensor lowerLiteral(Node &node) {
  node.ignore("output");
  Array array{getAskedType(node, node.integers("shape")), node.numbers("values")};
  require(std::ssize(array.values) == array.type.getNumElements(),
          "its values do not fit their shape");
  if (!array.type.getElementType().isFloat())
    for (Number &value : array.values)
      value = array.type.getElementType().isInteger(1) ? value != 0 : toInteger(value);
  return buildConstant(node.builder, array);
}

static Tensor lowerArange(Node &node) {
  Type element = node.element("dtype", node.any("start").element());
  require(!element.isInteger(1), "it cannot count in booleans");
  auto get = [&](StringRef name) {
    return element.isFloat() ? node.number(name) : Number(node.integer(name));
  };
  return buildRange(node.builder, get("start"), get("end"), get("step"), element,
                    getAccumulatorType(element));
}

static Tensor lowerLinspace(Node &node) {
  int64_t count = node.integer("number");
  RankedTensorType type = getAskedType(node, count), wide = type.clone(node.builder.getF64Type());
  Tensor start = node.fill("start", wide), stop = node.fill("stop", wide);
  Tensor share = Tensor::iota(node.builder, count, 0).to(wide.getElementType()) /
                 static_cast<double>(std::max<int64_t>(count - 1, 1));
  return (start + (stop - start) * share).to(type.getElementType());
}

static Tensor lowerEye(Node &node) {
  int64_t rows = node.integer("num_rows"), columns = node.integer("num_columns", -1);
  RankedTensorType type = getAskedType(node, {rows, columns < 0 ? rows : columns});
  return getDiagonals(Tensor::splat(node.builder, type, 0))
      .is(Predicate::Eq, 0)
      .to(type.getElementType());
}

/// Compares the numbers below `count`, along a new last dimension, with each element.
static Tensor compareWithRange(const Tensor &x, int64_t count, Predicate predicate) {
  Dims shape(x.shape());
  shape.push_back(count);
  checkShape(shape);
  return Tensor::iota(x.getBuilder(), shape, x.rank()).is(predicate, x.broadcastLeading(shape));
}

static Tensor lowerOneHot(Node &node) {
  Tensor x = node.indices("x");
  int64_t classes = node.integer("num_classes");
  if (!node.flag("allow_out_of_range"))
    ap::AssertOp::create(node.builder,
                         x.is(Predicate::Ge, 0) &
                             x.is(Predicate::Lt, buildFull(node.builder, x.type(), classes)),
                         "a class of one_hot is out of range");
  return compareWithRange(x, classes, Predicate::Eq)
      .to(node.element("dtype", node.builder.getF32Type()));
}

static Tensor lowerSequenceMask(Node &node) {
  int64_t length = node.integer("max_len");
  require(length > 0, "its length depends on the data, but shapes are static; give it maxlen");
  return compareWithRange(node.indices("x"), length, Predicate::Lt)
      .to(node.element(node.has("dtype") ? "dtype" : "out_dtype", node.builder.getI64Type()));
}

static Tensor isOnSide(Node &node, const Tensor &x, Predicate side, StringRef offset) {
  Tensor diagonals = getDiagonals(x);
  return diagonals.is(side, buildFull(node.builder, diagonals.type(), node.integer(offset, 0)));
}

static Tensor lowerTriangle(Node &node) {
  Tensor x = node.input("x");
  bool isLower = node.flag("lower", node.op.name == "tril");
  return where(isOnSide(node, x, isLower ? Predicate::Le : Predicate::Ge, "diagonal"), x);
}

/// The diagonal becomes the last dimension.
static Tensor lowerDiagonal(Node &node) {
  Tensor x = node.input("x");
  Dims plane = toDims({node.integer("axis1", 0), node.integer("axis2", 1)}, x.rank());
  Dims order = otherDims(x.rank(), plane);
  llvm::append_range(order, plane);
  x = x.transpose(order);
  int64_t offset = node.integer("offset", 0), rows = x.shape()[x.rank() - 2],
          columns = x.shape().back();
  require(offset > -rows && offset < columns, "its offset leaves no elements");
  int64_t count =
      std::min(rows + std::min<int64_t>(offset, 0), columns - std::max<int64_t>(offset, 0));
  int64_t start = offset < 0 ? -offset * columns : offset;
  Tensor flat = x.reshape(replaceDim(x.shape().drop_back(), x.rank() - 2, rows * columns));
  return sliceAlong(flat, x.rank() - 2, start, start + (count - 1) * (columns + 1) + 1,
                    columns + 1);
}

static Tensor lowerDiag(Node &node) {
  Tensor x = node.input("x");
  if (x.rank() != 1) {
    node.ignore("padding_value");
    return lowerDiagonal(node);
  }
  int64_t offset = node.integer("offset", 0),
          side = toInteger(sizeOf(x) + std::abs(Number(offset)));
  checkShape({side, side});
  Tensor square = x.pad(0, 0, side).broadcast({side, side}, offset < 0 ? 1 : 0);
  Tensor padding =
      node.has("padding_value") ? node.fill("padding_value", square.type()) : square.filled(0);
  return select(isOnSide(node, square, Predicate::Eq, "offset"), square, padding);
}

void addCreation(Lowerings &table) {
  table["full"] = {"output", lowerFull};
  table["full_with_tensor"] = {"value shape", lowerFull};
  table["full_like"] = table["zeros_like"] = table["fill"] = {"x value", lowerFullLike};
  table["full_batch_size_like"] = {"x", lowerFullLikeBatch};
  table["full_int_array"] = {"", [](Node &node) {
                               Dims values = node.integers("value");
                               return buildIntegers(node.builder, std::ssize(values), values)
                                   .to(node.element("dtype", node.builder.getI64Type()));
                             }};
  table["assign_value"] = {"output", lowerLiteral};
  table["arange"] = {"start end step", lowerArange};
  table["linspace"] = {"start stop number", lowerLinspace};
  table["eye"] = {"num_rows num_columns", lowerEye};
  table["one_hot"] = {"x num_classes", lowerOneHot};
  table["sequence_mask"] = {"x max_len", lowerSequenceMask};
  table["tril"] = table["triu"] = table["tril_triu"] = {"x", lowerTriangle};
  table["diagonal"] = {"x", lowerDiagonal};
  table["diag"] = {"x", lowerDiag};
}

} // namespace autopar::paddle
