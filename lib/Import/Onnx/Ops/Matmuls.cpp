#include "Import/Formulas/Matmuls.h"
#include "Import/Onnx/Node.h"

namespace autopar::onnx {

static Tensor lowerGemm(Node &node) {
  Tensor a = node.input(0), b = node.input(1);
  require(a.rank() == 2 && b.rank() == 2, "it multiplies only matrices");
  auto scale = [](const Tensor &x, double factor) {
    require(x.element().isFloat() || factor == std::trunc(factor),
            "integers cannot be scaled by a fraction");
    return x * factor;
  };
  Tensor y = scale(matmul(a, b, node.getFlag("transA"), node.getFlag("transB")),
                   node.getFloat("alpha", 1));
  double beta = node.getFloat("beta", 1);
  if (!node.has(2))
    return y;
  requireElement(node.input(2), y.element());
  return y + stretch(scale(node.input(2), beta), y.shape());
}

static Tensor lowerEinsum(Node &node) {
  Tensors inputs;
  for (int number = 0; number < node.countInputs(); ++number)
    inputs.push_back(node.input(number));
  return einsum(node.get("equation", AttributeProto::STRING).s(), inputs);
}

void addMatmuls(Lowerings &table) {
  table["MatMul"] = [](Node &node) { return matmul(node.input(0), node.input(1)); };
  table["Gemm"] = lowerGemm;
  table["Einsum"] = lowerEinsum;
}

} // namespace autopar::onnx
