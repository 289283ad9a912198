#include "Import/Onnx/Node.h"

namespace autopar::onnx {

static Tensor softplus(const Tensor &x) {
  Tensor isPositive = x.is(Predicate::Gt, 0);
  return where(isPositive, x) + select(isPositive, -x, x).map<ap::ExpOp>().map<ap::Log1pOp>();
}

/// The branch that is not taken stays finite, or its gradient would be NaN.
static Tensor exponentialUnit(const Tensor &x, double alpha, double width = 1) {
  Tensor isPositive = x.is(Predicate::Gt, 0);
  Tensor below = (select(isPositive, x.filled(0), x) / width).map<ap::Expm1Op>() * alpha;
  return select(isPositive, x, below);
}

static Tensor hardSigmoid(const Tensor &x, double alpha, double beta) {
  return atMost(atLeast(x * alpha + beta, x.filled(0)), x.filled(1));
}

static Tensor gelu(Node &node, Tensor x) {
  return x.make<ap::GeluOp>(Value(x), node.getWord("approximate", {"none", "tanh"}) == "tanh");
}

static Tensor swish(Node &node, Tensor x) {
  double alpha = node.getFloat("alpha", 1);
  return alpha == 1 ? x.map<ap::SiluOp>() : x * (x * alpha).map<ap::LogisticOp>();
}

template <Tensor (*activate)(Node &, Tensor)>
static Tensor lowerGated(Node &node) {
  Tensor gate = node.floats(0), value = node.floats(1);
  requireShape(value, gate.shape(), "the second input");
  requireElement(value, gate.element());
  return (activate(node, gate.widened()) * value.widened()).to(gate.element());
}

template <typename Op>
static Tensor lowerSoftmax(Node &node) {
  Tensor x = node.floats(0);
  return x.make<Op>(Value(x), toDim(node.getInt("axis", -1), x.rank()));
}

void addActivations(Lowerings &table) {
  table["Relu"] = [](Node &node) {
    Tensor x = node.input(0);
    return x.element().isFloat() ? x.map<ap::ReluOp>() : atLeast(x, x.filled(0));
  };
  table["Sigmoid"] = [](Node &node) { return node.floats(0).map<ap::LogisticOp>(); };
  table["Tanh"] = [](Node &node) { return node.floats(0).map<ap::TanhOp>(); };
  table["Gelu"] = [](Node &node) { return gelu(node, node.floats(0)); };
  table["Swish"] = lowerWidened<swish>;
  table["GeGLU"] = lowerGated<gelu>;
  table["SwiGLU"] = lowerGated<swish>;
  table["Softmax"] = lowerSoftmax<ap::SoftmaxOp>;
  table["LogSoftmax"] = lowerSoftmax<ap::LogSoftmaxOp>;
  table["LeakyRelu"] = lowerWidened<[](Node &node, Tensor x) {
    return select(x.is(Predicate::Gt, 0), x, x * node.getFloat("alpha", 0.01F));
  }>;
  table["PRelu"] = [](Node &node) {
    Tensor x = node.input(0), slope = node.input(1);
    requireElement(slope, x.element());
    return select(x.is(Predicate::Gt, 0), x, x * stretch(slope, x.shape()));
  };
  table["ThresholdedRelu"] = lowerWidened<[](Node &node, Tensor x) {
    return where(x.is(Predicate::Gt, node.getFloat("alpha", 1)), x);
  }>;
  table["Shrink"] = lowerWidened<[](Node &node, Tensor x) {
    return where(x.map<ap::AbsOp>().is(Predicate::Gt, node.getFloat("lambd", 0.5)),
                 x - x.map<ap::SignOp>() * node.getFloat("bias", 0));
  }>;
  table["Elu"] = lowerWidened<[](Node &node, Tensor x) {
    return exponentialUnit(x, node.getFloat("alpha", 1));
  }>;
  table["Celu"] = lowerWidened<[](Node &node, Tensor x) {
    double alpha = node.getFloat("alpha", 1);
    return exponentialUnit(x, alpha, alpha);
  }>;
  table["Selu"] = lowerWidened<[](Node &node, Tensor x) {
    return exponentialUnit(x, node.getFloat("alpha", 1.6732632F)) *
           node.getFloat("gamma", 1.050701F);
  }>;
  table["HardSigmoid"] = lowerWidened<[](Node &node, Tensor x) {
    return hardSigmoid(x, node.getFloat("alpha", 0.2F), node.getFloat("beta", 0.5));
  }>;
  table["HardSwish"] =
      lowerWidened<[](Node &, Tensor x) { return x * hardSigmoid(x, 1.0 / 6, 0.5); }>;
  table["Softplus"] = lowerWidened<[](Node &, Tensor x) { return softplus(x); }>;
  table["Softsign"] = lowerWidened<[](Node &, Tensor x) { return x / (x.map<ap::AbsOp>() + 1); }>;
  table["Mish"] = lowerWidened<[](Node &, Tensor x) { return x * softplus(x).map<ap::TanhOp>(); }>;
}

} // namespace autopar::onnx
