#include "Import/Formulas/Matmuls.h"
#include "Import/Paddle/Node.h"

namespace autopar::paddle {

static Tensor lowerMatmul(Node &node) {
  Tensor y =
      matmul(node.input("x"), node.input("y"), node.flag("transpose_x"), node.flag("transpose_y"));
  double alpha = node.real("alpha", 1);
  return alpha == 1 ? y : y * alpha;
}

static Tensor addBias(Node &node, const Tensor &y) {
  if (!node.has("bias"))
    return y;
  requireElement(node.floats("bias"), y.element());
  return y + stretch(node.floats("bias"), y.shape());
}

static Tensor lowerAddmm(Node &node) {
  Tensors terms = unify({node.floats("input"), matmul(node.floats("x"), node.floats("y"))});
  return terms[0] * node.real("beta", 1) + terms[1] * node.real("alpha", 1);
}

/// The fused GELU is cuBLAS's, which is the tanh form.
static Tensor lowerFusedLinear(Node &node) {
  Tensor y = addBias(
      node, matmul(node.floats("x"), node.floats("y"), node.flag("trans_x"), node.flag("trans_y")));
  StringRef activation = node.choice("activation", {"none", "relu", "gelu"});
  return activation == "none"   ? y
         : activation == "relu" ? y.map<ap::ReluOp>()
                                : y.map<ap::GeluOp>(/*approximate=*/true);
}

void addMatmuls(Lowerings &table) {
  for (StringRef name : {"matmul", "bmm", "mv"})
    table[name] = {"x y", lowerMatmul};
  table["addmm"] = table["baddbmm"] = {"input x y", lowerAddmm};
  table["fused_gemm_epilogue"] = {"x y bias", lowerFusedLinear};
  table["linear_v2"] = {"x weight bias", [](Node &node) {
                          return addBias(node, matmul(node.floats("x"), node.floats("weight"),
                                                      /*transposesA=*/false,
                                                      node.flag("transpose_weight")));
                        }};
  table["dot"] = {"x y", [](Node &node) {
                    return einsum("...i,...i->...", {node.input("x"), node.input("y")});
                  }};
  table["bilinear"] = {
      "x y weight bias", [](Node &node) {
        return addBias(node, einsum("bi,oij,bj->bo",
                                    {node.floats("x"), node.floats("weight"), node.floats("y")}));
      }};
  table["einsum"] = {
      "x", [](Node &node) { return einsum(node.text("equation").str(), node.list("x")); }};
}

} // namespace autopar::paddle
