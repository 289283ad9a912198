#include "Import/Formulas/Matmuls.h"
#include "Import/Formulas/Shapes.h"
#include "Import/Onnx/Node.h"

namespace autopar::onnx {

/// A sum over no elements is 0.
static Tensor multiplyInputs(Node &node, bool transposesA, bool transposesB) {
  Tensor product = matmul(node.any(0), node.any(1), transposesA, transposesB);
  return sizeOf(node.any(0)) == 0 ? product.filled(0) : product;
}

static Tensor lowerGemm(Node &node) {
  require(node.any(1).rank() == 2, "its second input must be a matrix");
  auto scale = [](const Tensor &x, double factor) {
    require(x.element().isFloat() || factor == std::trunc(factor),
            "integers cannot be scaled by a fraction");
    return x * factor;
  };
  Tensor y = scale(multiplyInputs(node, node.getFlag("transA") && node.any(0).rank() > 1,
                                  node.getFlag("transB")),
                   node.getFloat("alpha", 1));
  double beta = node.getFloat("beta", 1);
  node.ignore(2);
  if (!node.has(2) || beta == 0)
    return y;
  requireElement(node.input(2), y.element());
  return y + stretch(scale(node.input(2), beta), y.shape());
}

/// Each choice of each token is a row of a routed linear layer, whose activation is the identity.
static Tensor lowerGroupedMatMul(Node &node) {
  Tensor x = node.floats(0), matrices = node.floats(1), choices = node.indices(2);
  bool transposes = node.getFlag("transB");
  if (x.rank() != 2 || matrices.rank() != 3 || choices.rank() != 2 ||
      choices.shape()[0] != x.shape()[0] || matrices.shape()[transposes ? 2 : 1] != x.shape()[1])
    refuse("tokens of " + show(x.shape()) + ", weights of " + show(matrices.shape()) +
           " and indices of " + show(choices.shape()) + " do not fit each other");
  int64_t groups = matrices.shape()[0], outputs = matrices.shape()[transposes ? 1 : 2];
  Dims column{sizeOf(choices), 1}, shape{choices.shape()[0], choices.shape()[1], outputs};
  checkShape(shape);
  Value bias;
  if (node.has(3)) {
    requireShape(node.floats(3), {groups, outputs}, "the bias");
    bias = node.floats(3).reshape({groups, 1, outputs});
  }
  auto scalar = RankedTensorType::get({}, getAccumulatorType(x.element()));
  Value rows = repeatEach(x, 0, shape[1]),
        ones = Tensor::splat(node.builder, scalar.clone(column), 1);
  Value up = matrices.reshape(replaceDim(matrices.shape(), transposes ? 1 : 2, {1, outputs}));
  auto layer = ap::ExpertsOp::create(node.builder, x.type().clone({column[0], outputs}),
                                     transposes ? "egfh" : "ehgf", rows, up, bias, Value(),
                                     choices.reshape(column), ones, IntegerAttr(), IntegerAttr());
  {
    OpBuilder::InsertionGuard guard(node.builder);
    Block *identity =
        node.builder.createBlock(&layer.getActivation(), {}, {scalar}, {layer.getLoc()});
    ap::YieldOp::create(node.builder, identity->getArguments());
  }
  return Tensor(node.builder, layer).reshape(shape);
}

static Tensor lowerEinsum(Node &node) {
  Tensors inputs;
  for (int number = 0; number < node.countInputs(); ++number)
    inputs.push_back(node.input(number));
  return einsum(node.get("equation", AttributeProto::STRING).s(), inputs);
}

void addMatmuls(Lowerings &table) {
  table["MatMul"] = [](Node &node) { return multiplyInputs(node, false, false); };
  table["GroupedMatMul"] = lowerGroupedMatMul;
  table["Gemm"] = lowerGemm;
  table["Einsum"] = lowerEinsum;
}

} // namespace autopar::onnx
