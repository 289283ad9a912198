#include "Import/Onnx/Node.h"

namespace autopar::onnx {

static Tensor lowerElu(Node &node, double alpha, double scale = 1, double inputScale = 1) {
  return node.floats(0).map<ap::EluOp>(alpha, scale, inputScale);
}

static Tensor gelu(Node &node, Tensor x) {
  return x.map<ap::GeluOp>(node.getChoice("approximate", {"none", "tanh"}) == "tanh");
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

Tensor applyAlongAxis(Node &node, function_ref<Tensor(const Tensor &, int64_t)> apply) {
  Tensor x = node.floats(0);
  int64_t dim = toDim(node.getInt("axis", node.opset < 13 ? 1 : -1), x.rank());
  if (node.opset >= 13)
    return apply(x, dim);
  Dims rows(x.shape().take_front(dim));
  rows.push_back(countAlong(x, dimRange(dim, x.rank())));
  return apply(x.reshape(rows), dim).reshape(x.shape());
}

/// At most one probability is above exp(-1/2), and it is 1 less the sum of the others.
Tensor computeLogSoftmax(const Tensor &x, int64_t dim) {
  Tensor y = x.widened().map<ap::LogSoftmaxOp>(dim), dominates = y.is(Predicate::Gt, -0.5);
  Tensor others = where(dominates.map<ap::NotOp>(), y.map<ap::ExpOp>()).sum(dim);
  Tensor exact = select(dominates, spread((-others).map<ap::Log1pOp>(), y.shape(), dim), y);
  return exact.map<ap::StraightThroughOp>(y).to(x.element());
}

void addActivations(Lowerings &table) {
  table["Relu"] = [](Node &node) {
    Tensor x = node.input(0);
    return x.element().isFloat() ? x.map<ap::ReluOp>() : atLeast(x, x.filled(0));
  };
  table["Sigmoid"] = lowerFunction<ap::LogisticOp>;
  table["Tanh"] = lowerFunction<ap::TanhOp>;
  table["Gelu"] = [](Node &node) { return gelu(node, node.floats(0)); };
  table["Swish"] = lowerWidened<swish>;
  table["GeGLU"] = lowerGated<gelu>;
  table["SwiGLU"] = lowerGated<swish>;
  table["Softmax"] = [](Node &node) {
    return applyAlongAxis(node,
                          [](const Tensor &x, int64_t dim) { return x.map<ap::SoftmaxOp>(dim); });
  };
  table["LogSoftmax"] = [](Node &node) { return applyAlongAxis(node, computeLogSoftmax); };
  table["LeakyRelu"] = [](Node &node) {
    return node.floats(0).map<ap::LeakyReluOp>(node.getFloat("alpha", 0.01F));
  };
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
  table["Elu"] = [](Node &node) { return lowerElu(node, node.getFloat("alpha", 1)); };
  table["Celu"] = [](Node &node) {
    double alpha = node.getFloat("alpha", 1);
    return lowerElu(node, alpha, 1, 1 / alpha);
  };
  table["Selu"] = [](Node &node) {
    return lowerElu(node, node.getFloat("alpha", 1.6732632F), node.getFloat("gamma", 1.050701F));
  };
  // ONNX clamps alpha * x + beta, and ap.hard_sigmoid clamps x / 6 + 1 / 2.
  table["HardSigmoid"] = lowerWidened<[](Node &node, Tensor x) {
    double alpha = node.getFloat("alpha", 0.2F), beta = node.getFloat("beta", 0.5);
    return (x * (6 * alpha) + (6 * beta - 3)).map<ap::HardSigmoidOp>();
  }>;
  table["HardSwish"] = lowerFunction<ap::HardSwishOp>;
  // ONNX has no threshold. Above 40, softplus(x) rounds to x even in f64.
  table["Softplus"] = [](Node &node) { return node.floats(0).map<ap::SoftplusOp>(1.0, 40.0); };
  table["Softsign"] = lowerWidened<[](Node &, Tensor x) { return x / (x.map<ap::AbsOp>() + 1); }>;
  table["Mish"] = lowerFunction<ap::MishOp>;
}

} // namespace autopar::onnx
