#include "Import/Formulas/Shapes.h"
#include "Import/Paddle/Node.h"

namespace autopar::paddle {

/// The gradient at a bound is 0.
static Tensor clampStrictly(const Tensor &x, double low, double high) {
  return select(x.is(Predicate::Le, low), x.filled(low),
                select(x.is(Predicate::Ge, high), x.filled(high), x));
}

template <typename Softmax>
static Tensor lowerSoftmax(Node &node) {
  Tensor x = node.floats("x"), row = x.rank() == 0 ? x.reshape(1) : x;
  return row.map<Softmax>(toDim(node.integer("axis", -1), row.rank())).reshape(x.shape());
}

static Tensor lowerPrelu(Node &node) {
  ChannelOrder order(node);
  Tensor x = node.floats("x"), slope = node.floats("alpha").to(x.element());
  StringRef mode = node.choice("mode", {"all", "channel", "element"});
  if (mode != "channel") {
    slope = stretch(mode == "all" ? reshapeTo(slope, {}) : slope, x.shape());
    return select(x.is(Predicate::Gt, 0), x, x * slope);
  }
  x = order.enter(x);
  slope = reshapeTo(slope, x.shape()[1]).broadcast(x.shape(), 1);
  return order.leave(select(x.is(Predicate::Gt, 0), x, x * slope));
}

static Tensor lowerMaxout(Node &node) {
  Tensor x = node.floats("x");
  int64_t dim = toDim(node.integer("axis", 1), x.rank()), groups = node.integer("groups");
  int64_t size = x.shape()[dim];
  require(groups > 0 && size % groups == 0,
          Twine(size) + " channels do not form groups of " + Twine(groups));
  return x.reshape(replaceDim(x.shape(), dim, {size / groups, groups}))
      .reduce(Combiner::Max, dim + 1);
}

static Tensor lowerSwiglu(Node &node) {
  Tensor x = node.floats("x");
  int64_t last = toDim(-1, x.rank()), half = x.shape()[last] / 2;
  Tensors parts = node.has("y") ? unify({x, node.floats("y")}) : splitInto(x, last, {half, half});
  return (parts[0].widened().map<ap::SiluOp>() * parts[1].widened()).to(x.element());
}

static Tensor hardSwish(Node &node, Tensor x) {
  require(node.real("offset", 3) == 3 && node.real("scale", 6) == 6 &&
              node.real("threshold", 6) == 6,
          "only the usual offset, scale and threshold are supported");
  return x.map<ap::HardSwishOp>();
}

static Tensor logit(Node &node, Tensor x) {
  if (double margin = node.real("eps", 1e-6); margin > 0)
    x = atMost(atLeast(x, x.filled(margin)), x.filled(1 - margin));
  return (x / (1 - x)).map<ap::LogOp>();
}

void addActivations(Lowerings &table) {
  table["relu"] = direct<ap::ReluOp>;
  table["sigmoid"] = direct<ap::LogisticOp>;
  table["tanh"] = direct<ap::TanhOp>;
  table["silu"] = direct<ap::SiluOp>;
  table["softmax"] = {"x", lowerSoftmax<ap::SoftmaxOp>};
  table["log_softmax"] = {"x", lowerSoftmax<ap::LogSoftmaxOp>};
  table["prelu"] = {"x alpha", lowerPrelu};
  table["maxout"] = {"x", lowerMaxout};
  table["swiglu"] = {"x y", lowerSwiglu};
  table["hardswish"] = widened<hardSwish>;
  table["logit"] = widened<logit>;
  table["gelu"] = {
      "x", [](Node &node) { return node.floats("x").map<ap::GeluOp>(node.flag("approximate")); }};
  table["swish"] = widened<[](Node &node, Tensor x) {
    double beta = node.real("beta", 1);
    return beta == 1 ? x.map<ap::SiluOp>() : x * (x * beta).map<ap::LogisticOp>();
  }>;
  table["mish"] = widened<[](Node &node, Tensor x) {
    return x * x.map<ap::SoftplusOp>(1.0, node.real("lambda", 20)).map<ap::TanhOp>();
  }>;
  table["leaky_relu"] = widened<[](Node &node, Tensor x) {
    return x.map<ap::LeakyReluOp>(node.real("negative_slope", 0.02));
  }>;
  table["relu6"] =
      widened<[](Node &node, Tensor x) { return clampStrictly(x, 0, node.real("threshold", 6)); }>;
  table["hardtanh"] = widened<[](Node &node, Tensor x) {
    return clampStrictly(x, node.real("t_min", 0), node.real("t_max", 24));
  }>;
  table["hardsigmoid"] = widened<[](Node &node, Tensor x) {
    return clampStrictly(x * node.real("slope", 0.2) + node.real("offset", 0.5), 0, 1);
  }>;
  table["elu"] = widened<[](Node &node, Tensor x) {
    return x.map<ap::EluOp>(node.real("alpha", 1), 1.0, 1.0);
  }>;
  table["celu"] = widened<[](Node &node, Tensor x) {
    return x.map<ap::EluOp>(node.real("alpha", 1), 1.0, 1 / node.real("alpha", 1));
  }>;
  table["selu"] = widened<[](Node &node, Tensor x) {
    return x.map<ap::EluOp>(node.real("alpha", 1.6732632), node.real("scale", 1.050701), 1.0);
  }>;
  table["softplus"] = widened<[](Node &node, Tensor x) {
    return x.map<ap::SoftplusOp>(node.real("beta", 1), node.real("threshold", 20));
  }>;
  // Above 40, softplus(x) rounds to x even in f64.
  table["logsigmoid"] =
      widened<[](Node &, Tensor x) { return -(-x).map<ap::SoftplusOp>(1.0, 40.0); }>;
  table["softsign"] = widened<[](Node &, Tensor x) { return x / (x.map<ap::AbsOp>() + 1); }>;
  table["tanh_shrink"] = widened<[](Node &, Tensor x) { return x - x.map<ap::TanhOp>(); }>;
  table["stanh"] = widened<[](Node &node, Tensor x) {
    return (x * node.real("scale_a", 0.67)).map<ap::TanhOp>() * node.real("scale_b", 1.7159);
  }>;
  table["hardshrink"] = widened<[](Node &node, Tensor x) {
    return where(x.map<ap::AbsOp>().is(Predicate::Gt, node.real("threshold", 0.5)), x);
  }>;
  table["softshrink"] = widened<[](Node &node, Tensor x) {
    double bound = node.real("threshold", 0.5);
    return where(x.map<ap::AbsOp>().is(Predicate::Gt, bound), x - x.map<ap::SignOp>() * bound);
  }>;
  table["thresholded_relu"] = widened<[](Node &node, Tensor x) {
    return select(x.is(Predicate::Gt, node.real("threshold", 1)), x,
                  x.filled(node.real("value", 0)));
  }>;
}

} // namespace autopar::paddle
