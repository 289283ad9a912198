// The circular and hyperbolic functions, and their inverses.

#include "Import/Onnx/Node.h"

#include <numbers>

namespace autopar::onnx {

static Tensor root(const Tensor &x) { return x.map<ap::SqrtOp>(); }

/// For |x| <= 1. Halving the angle twice leaves |x| < 0.2, where the series converges fast.
static Tensor smallArctangent(Tensor x) {
  for (int halvings = 0; halvings < 2; ++halvings)
    x = x / (root(x * x + 1) + 1);
  Tensor square = x * x, series = x.filled(0);
  for (int term = x.element().isF64() ? 12 : 5; term >= 0; --term)
    series = 4.0 / (2 * term + 1) - square * series;
  return x * series;
}

/// The angle of the point (x, y), which is not the origin.
static Tensor angleOf(const Tensor &y, const Tensor &x) {
  Tensor isSteep = y.map<ap::AbsOp>().is(Predicate::Gt, x.map<ap::AbsOp>());
  Tensor angle = smallArctangent(select(isSteep, x, y) / select(isSteep, y, x));
  Tensor halfTurn =
      select(y.is(Predicate::Lt, 0), y.filled(-std::numbers::pi), y.filled(std::numbers::pi));
  return select(isSteep, halfTurn * 0.5 - angle, angle + where(x.is(Predicate::Lt, 0), halfTurn));
}

static Tensor otherLeg(const Tensor &x) { return root((1 - x) * (x + 1)); }

/// log(1 + excess(x)), which for a huge x is log(2 x), without the overflow.
static Tensor inverseHyperbolic(const Tensor &x, Tensor (*excess)(const Tensor &)) {
  Tensor isHuge = x.is(Predicate::Gt, 0x1p27), harmless = x.filled(2);
  return select(isHuge, select(isHuge, x, harmless).map<ap::LogOp>() + std::numbers::ln2,
                excess(select(isHuge, harmless, x)).map<ap::Log1pOp>());
}

static Tensor inverseSinh(Node &, Tensor x) {
  Tensor sign = select(x.is(Predicate::Lt, 0), x.filled(-1), x.filled(1));
  return sign * inverseHyperbolic(
                    sign * x, [](const Tensor &y) { return y + y * y / (root(y * y + 1) + 1); });
}

static Tensor inverseCosh(Node &, Tensor x) {
  return inverseHyperbolic(x, [](const Tensor &y) { return y - 1 + root(y - 1) * root(y + 1); });
}

void addTrigonometry(Lowerings &table) {
  table["Sin"] = [](Node &node) { return node.floats(0).map<ap::SinOp>(); };
  table["Cos"] = [](Node &node) { return node.floats(0).map<ap::CosOp>(); };
  table["Tan"] =
      lowerWidened<[](Node &, Tensor x) { return x.map<ap::SinOp>() / x.map<ap::CosOp>(); }>;
  table["Asin"] = lowerWidened<[](Node &, Tensor x) { return angleOf(x, otherLeg(x)); }>;
  table["Acos"] = lowerWidened<[](Node &, Tensor x) { return angleOf(otherLeg(x), x); }>;
  table["Atan"] = lowerWidened<[](Node &, Tensor x) { return angleOf(x, x.filled(1)); }>;
  table["Sinh"] = lowerWidened<[](Node &, Tensor x) {
    return (x.map<ap::Expm1Op>() - (-x).map<ap::Expm1Op>()) * 0.5;
  }>;
  table["Cosh"] = lowerWidened<[](Node &, Tensor x) {
    return (x.map<ap::ExpOp>() + (-x).map<ap::ExpOp>()) * 0.5;
  }>;
  table["Asinh"] = lowerWidened<inverseSinh>;
  table["Acosh"] = lowerWidened<inverseCosh>;
  table["Atanh"] = lowerWidened<[](Node &, Tensor x) {
    return (x.map<ap::Log1pOp>() - (-x).map<ap::Log1pOp>()) * 0.5;
  }>;
}

} // namespace autopar::onnx
