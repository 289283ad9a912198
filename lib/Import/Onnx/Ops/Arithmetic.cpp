// Arithmetic, trigonometry, comparisons and logic.

#include "Import/Formulas/Math.h"
#include "Import/Onnx/Node.h"

#include <cmath>

namespace autopar::onnx {

template <typename Op>
static Tensor lowerUnary(Node &node) {
  return node.any(0).map<Op>();
}

template <typename Op>
static Tensor lowerBinary(Node &node) {
  Tensors x = unify({node.any(0), node.any(1)});
  return x[0].map<Op>(x[1]);
}

template <typename Op>
static Tensor lowerVariadic(Node &node) {
  Tensors all = unify(node.all());
  Tensor result = all.front();
  for (const Tensor &x : llvm::drop_begin(all))
    result = result.map<Op>(x);
  return result;
}

template <Predicate predicate>
static Tensor lowerComparison(Node &node) {
  Tensors x = unify({node.any(0), node.any(1)});
  return x[0].is(predicate, x[1]);
}

static Tensor lowerDiv(Node &node) {
  Tensors x = getDivision(node.entry, node.any(0), node.any(1));
  return x[0] / x[1];
}

static Tensor lowerMod(Node &node) {
  Tensors x = getDivision(node.entry, node.any(0), node.any(1));
  return node.getFlag("fmod") ? x[0].map<ap::RemOp>(x[1]) : x[0].map<ap::ModOp>(x[1]);
}

static Tensor lowerClip(Node &node) {
  Tensor x = node.any(0);
  auto getBound = [&](int number) {
    requireElement(node.input(number), x.element());
    return stretch(node.input(number), x.shape());
  };
  Tensor raised = node.has(1) ? atLeast(x, getBound(1)) : x;
  Tensor y = node.has(2) ? atMost(raised, getBound(2)) : raised;
  // PyTorch quantizes to 7 bits by clipping 8.
  if (Tensor unrounded = node.entry.unrounded.lookup(x))
    node.entry.unrounded[y] = where(y.is(Predicate::Eq, x), unrounded);
  return y;
}

static Tensor lowerIsInf(Node &node) {
  Tensor x = node.floats(0), found = x.is(Predicate::Eq, 0).filled(0);
  if (node.getFlag("detect_positive", true))
    found = found | x.is(Predicate::Eq, INFINITY);
  if (node.getFlag("detect_negative", true))
    found = found | x.is(Predicate::Eq, -INFINITY);
  return found;
}

void addArithmetic(Lowerings &table) {
  table["Abs"] = lowerUnary<ap::AbsOp>;
  table["Ceil"] = lowerUnary<ap::CeilOp>;
  table["Erf"] = lowerUnary<ap::ErfOp>;
  table["Exp"] = lowerUnary<ap::ExpOp>;
  table["Expm1"] = lowerUnary<ap::Expm1Op>;
  table["Floor"] = lowerUnary<ap::FloorOp>;
  table["Log"] = lowerUnary<ap::LogOp>;
  table["Log1p"] = lowerUnary<ap::Log1pOp>;
  table["Neg"] = lowerUnary<ap::NegOp>;
  table["Round"] = lowerUnary<ap::RoundOp>;
  table["Sign"] = lowerUnary<ap::SignOp>;
  table["Sqrt"] = lowerUnary<ap::SqrtOp>;
  table["Not"] = lowerUnary<ap::NotOp>;
  table["BitwiseNot"] = lowerUnary<ap::NotOp>;
  table["Reciprocal"] = [](Node &node) { return 1 / node.floats(0); };

  table["Sin"] = lowerFunction<ap::SinOp>;
  table["Cos"] = lowerFunction<ap::CosOp>;
  table["Tan"] = lowerFunction<ap::TanOp>;
  table["Asin"] = lowerFunction<ap::AsinOp>;
  table["Acos"] = lowerFunction<ap::AcosOp>;
  table["Atan"] = lowerFunction<ap::AtanOp>;
  table["Sinh"] = lowerFunction<ap::SinhOp>;
  table["Cosh"] = lowerFunction<ap::CoshOp>;
  table["Asinh"] = lowerFunction<ap::AsinhOp>;
  table["Acosh"] = lowerFunction<ap::AcoshOp>;
  table["Atanh"] = lowerFunction<ap::AtanhOp>;

  table["Add"] = lowerBinary<ap::AddOp>;
  table["Sub"] = lowerBinary<ap::SubOp>;
  table["Mul"] = lowerBinary<ap::MulOp>;
  table["Div"] = lowerDiv;
  table["And"] = lowerBinary<ap::AndOp>;
  table["BitwiseAnd"] = lowerBinary<ap::AndOp>;
  table["Or"] = lowerBinary<ap::OrOp>;
  table["BitwiseOr"] = lowerBinary<ap::OrOp>;
  table["Xor"] = lowerBinary<ap::XorOp>;
  table["BitwiseXor"] = lowerBinary<ap::XorOp>;
  table["BitShift"] = [](Node &node) {
    node.get("direction", AttributeProto::STRING);
    return shiftBits(node.any(0), node.any(1),
                     node.getChoice("direction", {"LEFT", "RIGHT"}) == "LEFT");
  };
  table["Pow"] = [](Node &node) { return power(node.any(0), node.any(1)); };
  table["Mod"] = lowerMod;
  table["Max"] = lowerVariadic<ap::MaxOp>;
  table["Min"] = lowerVariadic<ap::MinOp>;
  table["Sum"] = lowerVariadic<ap::AddOp>;
  table["Mean"] = [](Node &node) { return lowerVariadic<ap::AddOp>(node) / node.countInputs(); };
  table["Clip"] = lowerClip;

  table["Equal"] = lowerComparison<Predicate::Eq>;
  table["Less"] = lowerComparison<Predicate::Lt>;
  table["LessOrEqual"] = lowerComparison<Predicate::Le>;
  table["Greater"] = lowerComparison<Predicate::Gt>;
  table["GreaterOrEqual"] = lowerComparison<Predicate::Ge>;
  table["IsNaN"] = [](Node &node) { return node.floats(0).is(Predicate::Ne, node.floats(0)); };
  table["IsInf"] = lowerIsInf;
  table["Where"] = [](Node &node) { return choose(node.any(0), node.any(1), node.any(2)); };
}

} // namespace autopar::onnx
