// Models spell the tanh form of GELU in many ways, and its gradient is whatever `backward` made of
// that. So both are recognised by their values. Only arithmetic and tanh may take part, and two
// such functions that agree at scattered points are the same.

#include "ForGpus.h"
#include "autopar/Dialect/Matrices.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

namespace autopar {
namespace {

using exec::Epilogue;

/// No spelling of GELU or of its gradient takes more.
constexpr size_t mostFormulaOps = 96;

bool isSmooth(Operation *op) {
  return isa_and_present<ap::AddOp, ap::SubOp, ap::MulOp, ap::DivOp, ap::NegOp, ap::TanhOp,
                         ap::ConvertOp, ap::ReshapeOp, ap::AfterOp>(op) &&
         elementOf(op->getOperand(0)).isFloat() && elementOf(op->getResult(0)).isFloat();
}

/// How a value is computed, element by element, from tensors in memory.
class Formula {
public:
  static std::optional<Formula> find(Value result) {
    Formula formula;
    return formula.add(result, 0) ? std::optional(std::move(formula)) : std::nullopt;
  }

  /// Whether it is `expected(x)` times its other input, if it has one.
  bool computes(Value x, double (*expected)(double)) const {
    auto agrees = [&](double at, double factor) {
      DenseMap<Value, double> known;
      for (Value input : inputs)
        known[input] = input == x ? at : factor;
      for (Value value : steps)
        known[value] = apply(value, known);
      double wanted = expected(at) * (inputs.size() > 1 ? factor : 1);
      return std::abs(known.at(steps.back()) - wanted) <= 1e-6 * (1 + std::abs(wanted));
    };
    return !steps.empty() && inputs.contains(x) &&
           llvm::all_of(std::array{-31.0, -4.1, -2.3, -1.1, -0.3, 0.2, 0.7, 1.9, 3.7, 29.0},
                        [&](double at) { return agrees(at, 1.3) && agrees(at, -47); });
  }

  /// Fills a region with the same ops on scalars.
  void copyTo(Region &region, ArrayRef<Value> arguments, Location location) const {
    OpBuilder builder(location.getContext());
    Block *body = builder.createBlock(&region);
    auto getScalar = [](Value x) { return getTensorType(x).clone(ArrayRef<int64_t>()); };
    IRMapping mapping;
    for (Value argument : arguments)
      mapping.map(argument, body->addArgument(getScalar(argument), location));
    TensorBuilder scalars(Site(location), body, body->end());
    for (Value value : steps) {
      Operation *op = value.getDefiningOp();
      if (std::optional<double> number = getSplat(value)) {
        mapping.map(value, Value(Tensor::splat(scalars, getScalar(value), *number)));
      } else if (op->hasTrait<View>()) {
        mapping.map(value, mapping.lookup(op->getOperand(0)));
      } else {
        Operation *copy = scalars.clone(*op, mapping);
        copy->getResult(0).setType(getScalar(value));
        copy->setDiscardableAttrs(ArrayRef<NamedAttribute>());
      }
    }
    ap::YieldOp::create(scalars, mapping.lookup(steps.back()));
  }

  SetVector<Value> inputs;

private:
  bool add(Value value, size_t depth) {
    if (steps.contains(value))
      return true;
    if (!getSplat(value)) {
      if (!isSmooth(value.getDefiningOp())) {
        inputs.insert(value);
        return inputs.size() <= 2;
      }
      if (depth > mostFormulaOps ||
          !llvm::all_of(value.getDefiningOp()->getOperands(),
                        [&](Value operand) { return add(operand, depth + 1); }))
        return false;
    }
    steps.insert(value);
    return steps.size() <= mostFormulaOps;
  }

  static double apply(Value value, const DenseMap<Value, double> &known) {
    if (std::optional<double> number = getSplat(value))
      return *number;
    Operation *op = value.getDefiningOp();
    double x = known.at(op->getOperand(0)), y = known.at(op->getOperands().back());
    return TypeSwitch<Operation *, double>(op)
        .Case([&](ap::AddOp) { return x + y; })
        .Case([&](ap::SubOp) { return x - y; })
        .Case([&](ap::MulOp) { return x * y; })
        .Case([&](ap::DivOp) { return x / y; })
        .Case([&](ap::NegOp) { return -x; })
        .Case([&](ap::TanhOp) { return std::tanh(x); })
        .Default(x);
  }

  /// Each after its operands, with the result last.
  SetVector<Value> steps;
};

constexpr double geluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi, geluCubic = 0.044715;

double getGeluGate(double x) { return std::tanh(geluScale * x * (1 + geluCubic * x * x)); }
double computeGelu(double x) { return x * (1 + getGeluGate(x)) / 2; }
double computeGeluSlope(double x) {
  double gate = getGeluGate(x);
  return (1 + gate + x * (1 - gate * gate) * geluScale * (1 + 3 * geluCubic * x * x)) / 2;
}

/// The values that other ops read of those that smooth ops compute from `start`. Nothing if there
/// are too many of the latter.
SetVector<Value> findExits(Value start) {
  SetVector<Value> reached(llvm::from_range, ValueRange(start)), exits;
  for (size_t next = 0; next < reached.size(); ++next) {
    if (next > mostFormulaOps)
      return {};
    for (Operation *user : reached[next].getUsers())
      if (isSmooth(user))
        reached.insert(user->getResult(0));
      else
        exits.insert(withoutReshapes(reached[next]));
  }
  return exits;
}

/// Whether cuBLASLt has epilogues for the matmul, with its tensors in the order that they have.
bool suitsEpilogues(ap::DotOp op) {
  Matrices matrices(op);
  std::array<Value, 3> tensors{op.getLhs(), op.getRhs(), op.getResult()};
  return getByteWidth(elementOf(op.getLhs())) == 2 && elementOf(op).isFloat() && !op.getMask() &&
         matrices.batch.empty() && llvm::all_of(llvm::seq(3U), [&](unsigned number) {
           auto strides = matrices.getStrides(number, computeStrides(shapeOf(tensors[number])));
           return strides && llvm::max_element(*strides)[0] % 8 == 0;
         });
}

exec::FusedMatmulOp addEpilogue(TensorBuilder &builder, ap::DotOp op, Epilogue epilogue, Type extra,
                                Value input = nullptr) {
  return exec::FusedMatmulOp::create(builder, op.getType(), extra, op.getEquation(), op.getLhs(),
                                     op.getRhs(), op.getBias(), input, op.getAddend(), epilogue);
}

bool keepsType(ap::DotOp op, Value other) {
  return !op.getAddend() && elementOf(op) == elementOf(op.getLhs()) &&
         elementOf(other) == elementOf(op);
}

void takeGelu(ap::DotOp op) {
  for (Value exit : findExits(op)) {
    std::optional<Formula> formula = keepsType(op, exit) ? Formula::find(exit) : std::nullopt;
    if (!formula || formula->inputs.size() != 1 || !formula->computes(op, computeGelu))
      continue;
    TensorBuilder builder(op, op);
    exec::FusedMatmulOp fused = addEpilogue(builder, op, Epilogue::Gelu, op.getType());
    formula->copyTo(fused.getRegion(), op.getResult(), op.getLoc());
    exit.replaceAllUsesWith(Tensor(builder, fused.getResult()).reshape(shapeOf(exit)));
    op.replaceAllUsesWith(fused.getExtra());
    return;
  }
}

void takeGeluGradient(ap::DotOp op) {
  SetVector<Value> exits = findExits(op);
  if (exits.size() != 1 || op.getBias() || !keepsType(op, exits.front()))
    return;
  Value exit = exits.front();
  std::optional<Formula> formula = Formula::find(exit);
  if (!formula || formula->inputs.size() != 2)
    return;
  Value input = formula->inputs[formula->inputs[0] == op ? 1 : 0];
  auto source = input.getDefiningOp<ap::DotOp>();
  if (!source || !source->isBeforeInBlock(op) || !keepsType(op, input) ||
      !formula->computes(input, computeGeluSlope))
    return;
  TensorBuilder builder(op, op);
  exec::FusedMatmulOp fused = addEpilogue(builder, op, Epilogue::GeluGradient, nullptr,
                                          Tensor(builder, input).reshape(shapeOf(op)));
  formula->copyTo(fused.getRegion(), {op.getResult(), input}, op.getLoc());
  exit.replaceAllUsesWith(Tensor(builder, fused.getResult()).reshape(shapeOf(exit)));
}

/// Moves what is computed from `early` behind `late`, if that is all the work of kernels.
bool delayUsers(Operation *early, Operation *late) {
  if (std::any_of(early->getIterator(), late->getIterator(),
                  llvm::IsaPred<dist::SuspendOp, dist::RepeatOp>))
    return false;
  SetVector<Operation *> dependents = ap::findDependents(early, late);
  ArrayRef<Operation *> delayed = dependents.getArrayRef().drop_front();
  if (dependents.contains(late) || !llvm::all_of(delayed, isFusible))
    return false;
  for (Operation *op : llvm::reverse(delayed))
    op->moveAfter(late);
  return true;
}

/// A bias's gradient sums the rows of the gradient that its weight's matmul reads anyway.
void takeBiasGradient(ap::DotOp op) {
  Matrices matrices(op);
  for (unsigned number : {0, 1}) {
    Value operand = op->getOperand(number);
    const std::string &side = number == 0 ? matrices.m : matrices.n;
    if (op.getBias() || side.size() != 1 || op.getLetters()[number] != matrices.k + side)
      continue;
    auto sums = [&](Operation *user) {
      auto sum = dyn_cast<ap::ReduceOp>(user);
      return sum && !sum->use_empty() && sum.getCombiner() == Combiner::Sum &&
             sum.getDims() == ArrayRef<int64_t>(dimRange(0, rankOf(operand) - 1)) &&
             getPhase(sum) == getPhase(op) && (op->isBeforeInBlock(sum) || delayUsers(sum, op));
    };
    auto sum = llvm::find_if(operand.getUsers(), sums);
    if (sum == operand.getUsers().end())
      continue;
    Value total = sum->getResult(0);
    TensorBuilder builder(op, op);
    exec::FusedMatmulOp fused =
        addEpilogue(builder, op, number == 0 ? Epilogue::LhsSums : Epilogue::RhsSums,
                    getTensorType(total).clone(elementOf(op)));
    total.replaceAllUsesWith(Tensor(builder, fused.getExtra()).to(elementOf(total)));
    op.replaceAllUsesWith(fused.getResult());
    return;
  }
}

/// Without a backward pass nothing reads GELU's input, so it is not stored.
void dropUnusedInput(exec::FusedMatmulOp op) {
  if (op.getEpilogue() != Epilogue::Gelu || !op.getExtra().use_empty())
    return;
  TensorBuilder builder(op, op);
  auto lean = exec::FusedMatmulOp::create(builder, op.getResult().getType(), Type(),
                                          op.getEquation(), op.getLhs(), op.getRhs(), op.getBias(),
                                          Value(), Value(), Epilogue::Gelu);
  lean.getRegion().takeBody(op.getRegion());
  op.getResult().replaceAllUsesWith(lean.getResult());
  op.erase();
}

} // namespace

void takeEpilogues(Block &block) {
  for (auto take : {takeGeluGradient, takeGelu, takeBiasGradient}) {
    for (ap::DotOp op : llvm::to_vector(block.getOps<ap::DotOp>()))
      if (suitsEpilogues(op))
        take(op);
    ap::eraseDeadOps(block);
  }
  llvm::for_each(llvm::to_vector(block.getOps<exec::FusedMatmulOp>()), dropUnusedInput);
}

} // namespace autopar
