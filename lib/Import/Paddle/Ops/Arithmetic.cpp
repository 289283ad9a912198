// Arithmetic, trigonometry, comparisons, logic and conversions.

#include "Import/Formulas/Math.h"
#include "Import/Paddle/Node.h"

#include <cmath>
#include <numbers>

namespace autopar::paddle {

/// A legacy `axis` says at which dimension of the larger operand the smaller one starts.
static Tensors getOperands(Node &node) {
  Tensors x{node.any("x"), node.any("y")};
  if (int64_t axis = node.integer("axis", -1); axis != -1 && x[0].rank() != x[1].rank()) {
    Tensor &smaller = x[x[0].rank() < x[1].rank() ? 0 : 1];
    int64_t rank = std::max(x[0].rank(), x[1].rank());
    Dims shape(smaller.shape());
    shape.resize(std::max(rank - toDim(axis, rank), smaller.rank()), 1);
    smaller = smaller.reshape(shape);
  }
  return x;
}

/// Booleans add and multiply as `or` and `and`.
template <typename Numeric, typename Logical = Numeric>
constexpr Lowering binary = {"x y", [](Node &node) {
                               Tensors x = unify(getOperands(node));
                               return x[0].element().isInteger(1) ? x[0].map<Logical>(x[1])
                                                                  : x[0].map<Numeric>(x[1]);
                             }};
template <typename Same>
constexpr Lowering unary = {"x", [](Node &node) { return node.any("x").map<Same>(); }};
template <typename Same>
constexpr Lowering rounding = {"x", [](Node &node) {
                                 Tensor x = node.any("x");
                                 return x.element().isFloat() ? x.map<Same>() : x;
                               }};
template <typename Same>
constexpr Lowering logical = {"x y", [](Node &node) {
                                Type flag = node.builder.getI1Type();
                                Tensors x = unify({node.any("x").to(flag), node.any("y").to(flag)});
                                return x[0].map<Same>(x[1]);
                              }};
template <Predicate predicate>
constexpr Lowering comparison = {"x y", [](Node &node) {
                                   Tensors x = unify(getOperands(node));
                                   return x[0].is(predicate, x[1]);
                                 }};

template <Tensor (*compute)(Node &, const Tensor &, const Tensor &)>
constexpr Lowering division = {"x y", [](Node &node) {
                                 Tensors x = getOperands(node);
                                 x = getDivision(node.entry, x[0], x[1]);
                                 return compute(node, x[0], x[1]);
                               }};

static Tensor divideDown(Node &node, const Tensor &x, const Tensor &y) {
  Tensor quotient = (x - x.map<ap::ModOp>(y)) / y;
  if (x.element().isFloat())
    quotient = quotient.map<ap::RoundOp>();
  return node.entry.stopGradient(quotient);
}

/// Before Paddle 3, the second operand of `maximum` and `minimum` gets all the gradient of a tie.
template <typename Extreme, Predicate beats>
static Tensor lowerExtreme(Node &node) {
  Tensors x = unify(getOperands(node));
  Tensor y = x[0].map<Extreme>(x[1]);
  if (!node.isFromPaddle2() || !y.element().isFloat())
    return y;
  return y.map<ap::StraightThroughOp>(select(x[0].is(beats, x[1]), x[0], x[1]));
}

template <Predicate holds>
static Tensor lowerExtremeOfNumbers(Node &node) {
  Tensors x = unify(getOperands(node));
  return select(x[0].is(holds, x[1]) | x[1].is(Predicate::Ne, x[1]), x[0], x[1]);
}

static Tensor lowerScale(Node &node) {
  Tensor input = node.any("x"), x = input.element().isFloat() ? input.widened() : input;
  if (x.element().isInteger(1))
    x = x.to(node.builder.getI64Type());
  Tensor factor = node.fill("scale", x.type());
  Tensor bias = node.has("bias") ? node.fill("bias", x.type()) : x.filled(0);
  auto add = [&](const Tensor &y) { return getSplat(bias) == 0 ? y : y + bias; };
  auto multiply = [&](const Tensor &y) { return getSplat(factor) == 1 ? y : y * factor; };
  return (node.flag("bias_after_scale", true) ? add(multiply(x)) : multiply(add(x)))
      .to(input.element());
}

static Tensor lowerClip(Node &node) {
  Tensor x = node.any("x"), low = node.fill("min", x.type()), high = node.fill("max", x.type());
  if (!node.isFromPaddle2())
    return atMost(atLeast(x, low), high);
  return select(x.is(Predicate::Le, low), low, select(x.is(Predicate::Ge, high), high, x));
}

static Tensor truncate(const Tensor &x) {
  return select(x.is(Predicate::Lt, 0), x.map<ap::CeilOp>(), x.map<ap::FloorOp>());
}

/// Paddle 2 rounds halves away from zero, and Paddle 3 to even.
static Tensor lowerRound(Node &node) {
  Tensor input = node.any("x");
  double factor = std::pow(10, node.real("decimals", 0));
  if (!input.element().isFloat() && factor >= 1)
    return input;
  Tensor x = node.floats("x").widened() * factor, y = x.map<ap::RoundOp>();
  if (node.isFromPaddle2())
    y = select((x - y).map<ap::AbsOp>().is(Predicate::Eq, 0.5), truncate(x) + x.map<ap::SignOp>(),
               y);
  return (y / factor).to(input.element());
}

static Tensor lowerSum(Node &node) {
  Tensors all = unify(node.list("x"));
  require(!all.empty(), "it has no operands");
  return std::accumulate(all.begin() + 1, all.end(), all.front());
}

static Tensor lowerMaskedFill(Node &node) {
  Tensor x = node.input("x");
  return choose(node.input("mask").to(node.builder.getI1Type()),
                node.input("value").to(x.element()), x);
}

static Tensor isInfinite(const Tensor &x) {
  return x.to(x.element().isFloat() ? x.element() : x.getBuilder().getF32Type())
      .map<ap::AbsOp>()
      .is(Predicate::Eq, INFINITY);
}

static void addFunctions(Lowerings &table) {
  table["abs"] = unary<ap::AbsOp>;
  table["sign"] = unary<ap::SignOp>;
  table["floor"] = rounding<ap::FloorOp>;
  table["ceil"] = rounding<ap::CeilOp>;
  table["round"] = {"x", lowerRound};
  table["trunc"] = widened<[](Node &, Tensor x) { return truncate(x); }>;
  table["square"] = {"x", [](Node &node) { return node.any("x") * node.any("x"); }};
  table["reciprocal"] = widened<[](Node &, Tensor x) { return 1 / x; }>;
  table["log2"] = widened<[](Node &, Tensor x) { return x.map<ap::LogOp>() / std::numbers::ln2; }>;
  table["log10"] =
      widened<[](Node &, Tensor x) { return x.map<ap::LogOp>() / std::numbers::ln10; }>;
  table["exp"] = direct<ap::ExpOp>;
  table["expm1"] = direct<ap::Expm1Op>;
  table["log"] = direct<ap::LogOp>;
  table["log1p"] = direct<ap::Log1pOp>;
  table["sqrt"] = direct<ap::SqrtOp>;
  table["rsqrt"] = direct<ap::RsqrtOp>;
  table["erf"] = direct<ap::ErfOp>;
  table["sin"] = direct<ap::SinOp>;
  table["cos"] = direct<ap::CosOp>;
  table["tan"] = direct<ap::TanOp>;
  table["sinh"] = direct<ap::SinhOp>;
  table["cosh"] = direct<ap::CoshOp>;
  table["asin"] = direct<ap::AsinOp>;
  table["acos"] = direct<ap::AcosOp>;
  table["atan"] = direct<ap::AtanOp>;
  table["asinh"] = direct<ap::AsinhOp>;
  table["acosh"] = direct<ap::AcoshOp>;
  table["atanh"] = direct<ap::AtanhOp>;
}

void addArithmetic(Lowerings &table) {
  using In = const Tensor &;
  addFunctions(table);
  table["add"] = binary<ap::AddOp, ap::OrOp>;
  table["subtract"] = binary<ap::SubOp>;
  table["multiply"] = binary<ap::MulOp, ap::AndOp>;
  table["atan2"] = binary<ap::Atan2Op>;
  table["divide"] = division<[](Node &, In x, In y) { return x / y; }>;
  table["remainder"] = division<[](Node &, In x, In y) { return x.map<ap::ModOp>(y); }>;
  table["floor_divide"] = division<divideDown>;
  table["maximum"] = {"x y", lowerExtreme<ap::MaxOp, Predicate::Gt>};
  table["minimum"] = {"x y", lowerExtreme<ap::MinOp, Predicate::Lt>};
  table["fmax"] = {"x y", lowerExtremeOfNumbers<Predicate::Ge>};
  table["fmin"] = {"x y", lowerExtremeOfNumbers<Predicate::Le>};
  table["scale"] = {"x scale", lowerScale};
  table["clip"] = {"x min max", lowerClip};
  table["add_n"] = {"x", lowerSum};
  table["elementwise_pow"] = {"x y", [](Node &node) {
                                Tensors x = getOperands(node);
                                return power(x[0], x[1]);
                              }};
  table["pow"] = {"x y", [](Node &node) {
                    return power(node.any("x"), node.fill("y", RankedTensorType::get(
                                                                   {}, node.builder.getF64Type())));
                  }};
  table["increment"] = {
      "x", [](Node &node) { return node.any("x") + node.fill("value", node.any("x").type()); }};
  table["lerp"] = {"x y weight", [](Node &node) {
                     Tensors x = unify({node.floats("x"), node.floats("y"), node.frozen("weight")});
                     return x[0] + x[2] * (x[1] - x[0]);
                   }};
  table["cast"] = {"x", [](Node &node) {
                     return node.any("x").to(node.element("dtype", node.any("x").element()));
                   }};

  table["equal"] = comparison<Predicate::Eq>;
  table["not_equal"] = comparison<Predicate::Ne>;
  table["less_than"] = comparison<Predicate::Lt>;
  table["less_equal"] = comparison<Predicate::Le>;
  table["greater_than"] = comparison<Predicate::Gt>;
  table["greater_equal"] = comparison<Predicate::Ge>;
  table["isnan"] = {"x", [](Node &node) { return node.any("x").is(Predicate::Ne, node.any("x")); }};
  table["isinf"] = {"x", [](Node &node) { return isInfinite(node.any("x")); }};
  table["isfinite"] = {"x", [](Node &node) {
                         Tensor x = node.any("x");
                         return isInfinite(x).map<ap::NotOp>() & x.is(Predicate::Eq, x);
                       }};
  table["where"] = {"condition x y", [](Node &node) {
                      return choose(node.any("condition"), node.any("x"), node.any("y"));
                    }};
  table["masked_fill"] = {"x mask value", lowerMaskedFill};
  table["logical_and"] = logical<ap::AndOp>;
  table["logical_or"] = logical<ap::OrOp>;
  table["logical_xor"] = logical<ap::XorOp>;
  table["logical_not"] = {"x", [](Node &node) { return node.any("x").is(Predicate::Eq, 0); }};
  table["bitwise_and"] = binary<ap::AndOp>;
  table["bitwise_or"] = binary<ap::OrOp>;
  table["bitwise_xor"] = binary<ap::XorOp>;
  table["bitwise_not"] = unary<ap::NotOp>;
}

} // namespace autopar::paddle
