#include "autopar/Core/Means.h"
#include "autopar/Passes/Passes.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"

namespace autopar {

#define GEN_PASS_DEF_MEANCOUNTSPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// What is added to a count only to avoid a division by zero is at most this.
constexpr double largestEpsilon = 1e-3;

bool onlyMovesElements(Operation *op) {
  return isa<ap::BroadcastOp, ap::ReshapeOp, ap::TransposeOp, ap::StopGradientOp,
             ap::StraightThroughOp, dist::ConstrainOp>(op) ||
         (isa<ap::ConvertOp>(op) && elementOf(op->getResult(0)).isFloat());
}

bool isSum(Operation *op) {
  auto reduce = dyn_cast<ap::ReduceOp>(op);
  return reduce && reduce.getCombiner() == Combiner::Sum;
}

bool isSmallConstant(Value value, double limit) {
  SplatElementsAttr splat;
  if (!matchPattern(value, m_Constant(&splat)))
    return false;
  auto number = dyn_cast<FloatAttr>(splat.getSplatValue<Attribute>());
  return number ? std::abs(number.getValueAsDouble()) <= limit
                : splat.getSplatValue<APInt>().isZero();
}

bool isTruthValue(Value value) {
  auto convert = value.getDefiningOp<ap::ConvertOp>();
  return convert && elementOf(convert->getOperand(0)).isInteger(1);
}

/// Finds, for each value of an entry, the count to which it is inversely proportional.
class Divisors {
public:
  Divisors(ap::EntryOp entry, const SymbolTable &symbols) {
    for (Operation &op : *entry.getBody()) {
      ap::GlobalOp global = ap::getAccessedGlobal(symbols, &op);
      if (global ? global.getKind() == ap::GlobalKind::Input
                 : llvm::any_of(op.getOperands(), [&](Value x) { return varies(x); }))
        varying.insert_range(op.getResults());
      if (op.getNumResults() == 1)
        if (Value count = findDivisor(&op))
          divisors[op.getResult(0)] = count;
    }
  }

  /// Whether the value depends on the batch.
  bool varies(Value value) const { return varying.contains(value); }
  /// Null if there is none, or more than one.
  Value get(Value value) const { return divisors.lookup(value); }

private:
  /// The one number that `value` repeats, if that is a sum over the batch or an integer input. A
  /// guard against zero, as in max(count, 1) or count + (count == 0), is no part of it.
  Value findCount(Value value) const {
    if (!varies(value))
      return nullptr;
    Operation *op = value.getDefiningOp();
    if (onlyMovesElements(op))
      return findCount(op->getOperand(0));
    if (isa<ap::DivOp>(op) && sizeOf(value) == 1 && !varies(op->getOperand(1)))
      return findCount(op->getOperand(0));
    if (isa<ap::MaxOp, ap::AddOp, ap::MulOp, ap::SelectOp>(op)) {
      OperandRange sides = op->getOperands().take_back(2);
      for (int side : {0, 1}) {
        Value own = sides[side], other = sides[1 - side];
        bool isGuard = isa<ap::AddOp>(op)
                           ? isSmallConstant(other, largestEpsilon) || isTruthValue(other)
                           : !varies(other);
        if (isGuard && sizeOf(value) == 1)
          return findCount(own);
      }
    }
    if (sizeOf(value) != 1)
      return nullptr;
    bool addsCounts =
        isa<ap::AddOp, ap::SubOp>(op) &&
        llvm::all_of(op->getOperands(), [&](Value x) { return !varies(x) || findCount(x); });
    bool isGiven = isa<ap::ReadOp>(op) && !elementOf(value).isFloat();
    return addsCounts || isSum(op) || isGiven ? value : nullptr;
  }

  Value findDivisor(Operation *op) const {
    if (onlyMovesElements(op) || isSum(op) || isa<ap::NegOp>(op))
      return get(op->getOperand(0));
    if (isa<ap::SelectOp>(op)) {
      Value x = op->getOperand(1), y = op->getOperand(2);
      // In a scalar, another constant stands in for a mean of nothing, as in nan_to_num.
      auto isIdle = [&](Value side) {
        return isSmallConstant(side, 0) || (sizeOf(side) == 1 && !varies(side));
      };
      return isIdle(x) ? get(y) : isIdle(y) ? get(x) : nullptr;
    }
    if (!isa<ap::AddOp, ap::SubOp, ap::MulOp, ap::DivOp, ap::DotOp>(op) ||
        !elementOf(op->getResult(0)).isFloat())
      return nullptr;
    Value left = get(op->getOperand(0)), right = get(op->getOperand(1));
    if (isa<ap::AddOp, ap::SubOp>(op))
      return left == right ? left : nullptr;
    if (isa<ap::DivOp>(op)) {
      if (right)
        return nullptr;
      right = findCount(op->getOperand(1));
    }
    return left && right ? nullptr : left ? left : right;
  }

  DenseSet<Value> varying;
  DenseMap<Value, Value> divisors;
};

/// The terms of a scalar by their counts. That of the null count is all the rest.
using Terms = llvm::MapVector<Value, Tensor>;

/// Writes scalars as sums of terms, in f64.
class TermFinder {
public:
  TermFinder(const Divisors &divisors, TensorBuilder &builder)
      : divisors(divisors), builder(builder) {}

  Tensor toScalar(Value value) const {
    return Tensor(builder, value).reshape({}).to(builder.getF64Type());
  }

  Terms find(Value value) {
    if (auto known = found.find(value); known != found.end())
      return known->second;
    Terms terms = divisors.get(value) ? Terms() : expand(value.getDefiningOp());
    if (terms.empty())
      terms[divisors.get(value)] = toScalar(value);
    return found[value] = terms;
  }

private:
  /// None unless the op is linear in scalars.
  Terms expand(Operation *op) {
    if (auto stack = isSum(op) ? op->getOperand(0).getDefiningOp<ap::ConcatOp>() : nullptr;
        stack && llvm::all_of(stack.getInputs(), [](Value x) { return sizeOf(x) == 1; })) {
      Terms terms;
      for (Value x : stack.getInputs())
        add(terms, x, /*isNegated=*/false);
      return terms;
    }
    if (op->getNumOperands() == 0 ||
        llvm::any_of(op->getOperands(), [](Value x) { return sizeOf(x) != 1; }))
      return {};
    Value x = op->getOperand(0), y = op->getOperands().back();
    auto change = [&](Value source, function_ref<Tensor(const Tensor &)> apply) {
      Terms terms = find(source);
      for (auto &[count, term] : terms)
        term = apply(term);
      return terms;
    };
    if (onlyMovesElements(op) || isSum(op))
      return find(x);
    if (isa<ap::NegOp>(op))
      return change(x, [](const Tensor &term) { return -term; });
    if (isa<ap::MulOp>(op) && !divisors.varies(x))
      std::swap(x, y);
    if (isa<ap::MulOp, ap::DivOp>(op) && !divisors.varies(y))
      return change(x, [&](const Tensor &term) {
        return isa<ap::MulOp>(op) ? term * toScalar(y) : term / toScalar(y);
      });
    if (!isa<ap::AddOp, ap::SubOp>(op))
      return {};
    Terms terms = find(x);
    add(terms, y, isa<ap::SubOp>(op));
    return terms;
  }

  void add(Terms &terms, Value value, bool isNegated) {
    for (auto [count, term] : find(value)) {
      Tensor added = isNegated ? -term : term, &total = terms[count];
      total = total ? total + added : added;
    }
  }

  const Divisors &divisors;
  TensorBuilder &builder;
  DenseMap<Value, Terms> found;
};

void addCounts(ap::EntryOp entry, const SymbolTable &symbols) {
  Divisors divisors(entry, symbols);
  auto builder = TensorBuilder::atBlockEnd(entry, entry.getBody());
  TermFinder finder(divisors, builder);
  for (ap::OutputOp output : llvm::to_vector(entry.getOps<ap::OutputOp>())) {
    if (rankOf(output.getValue()) != 0)
      continue;
    builder.setSite(output);
    Terms terms = finder.find(output.getValue());
    for (auto [number, part] : llvm::enumerate(terms)) {
      std::string name = std::to_string(number) + "." + output.getLabel().str();
      if (terms.size() > 1)
        ap::OutputOp::create(builder, std::string(meanTermPrefix) + name, part.second);
      if (part.first)
        ap::OutputOp::create(builder, std::string(meanCountPrefix) + name,
                             Tensor(builder, part.first).reshape({}));
    }
  }
  ap::eraseDeadOps(*entry.getBody());
}

struct MeanCounts : impl::MeanCountsPassBase<MeanCounts> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &) override {
    if (failed(requirePrimitives(module)))
      return failure();
    ap::EntryOp evaluate = ap::findEntry(module, ap::evaluateEntry);
    auto isMeanPart = [](ap::OutputOp op) { return op.getLabel().starts_with(meanPartPrefix); };
    if (evaluate && ap::findEntry(module, ap::trainEntry) &&
        llvm::none_of(evaluate.getOps<ap::OutputOp>(), isMeanPart))
      addCounts(evaluate, SymbolTable(module));
    return success();
  }
};

} // namespace
} // namespace autopar
