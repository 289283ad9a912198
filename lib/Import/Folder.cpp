#include "Folder.h"

#include "autopar/Dialect/Arithmetic.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace autopar::importer {

using Operands = ArrayRef<const Array *>;

static bool holds(Predicate predicate, Number x, Number y) {
  const bool answers[] = {x == y, x != y, x < y, x <= y, y < x, y <= x};
  return answers[static_cast<size_t>(predicate)];
}

static Number combine(Combiner combiner, Number x, Number y) {
  if (combiner == Combiner::Sum || std::isnan(x) || std::isnan(y))
    return x + y;
  return combiner == Combiner::Max ? std::max(x, y) : std::min(x, y);
}

static std::optional<Number> foldElement(Operation *op, Number x, Number y, Number z) {
  Type element = elementOf(op->getResult(0));
  bool isInteger = !element.isFloat(), isBoolean = element.isInteger(1);
  auto bits = [](Number value) { return static_cast<__int128>(value); };
  auto remainder = [&] { return isInteger && y == 0 ? 0 : std::fmod(x, y); };
  return TypeSwitch<Operation *, std::optional<Number>>(op)
      .Case([&](ap::AddOp) { return x + y; })
      .Case([&](ap::SubOp) { return x - y; })
      .Case([&](ap::MulOp) { return x * y; })
      .Case([&](ap::DivOp) { return isInteger ? (y == 0 ? 0 : (x - remainder()) / y) : x / y; })
      .Case([&](ap::RemOp) { return remainder(); })
      .Case([&](ap::PowOp) { return std::pow(x, y); })
      .Case([&](ap::MaxOp) { return combine(Combiner::Max, x, y); })
      .Case([&](ap::MinOp) { return combine(Combiner::Min, x, y); })
      .Case<ap::StopGradientOp, ap::StraightThroughOp>([&](auto) { return x; })
      .Case([&](ap::NegOp) { return -x; })
      .Case([&](ap::AbsOp) { return std::abs(x); })
      .Case([&](ap::SignOp) { return (x > 0) - (x < 0); })
      .Case([&](ap::FloorOp) { return std::floor(x); })
      .Case([&](ap::CeilOp) { return std::ceil(x); })
      .Case([&](ap::RoundOp) { return std::nearbyint(x); })
      .Case([&](ap::SqrtOp) { return std::sqrt(x); })
      .Case([&](ap::ExpOp) { return std::exp(x); })
      .Case([&](ap::Expm1Op) { return std::expm1(x); })
      .Case([&](ap::LogOp) { return std::log(x); })
      .Case([&](ap::NotOp) { return isBoolean ? 1 - x : -1 - x; })
      .Case([&](ap::AndOp) { return bits(x) & bits(y); })
      .Case([&](ap::OrOp) { return bits(x) | bits(y); })
      .Case([&](ap::XorOp) { return bits(x) ^ bits(y); })
      .Case([&](ap::CompareOp compare) { return holds(compare.getPredicate(), x, y); })
      .Case([&](ap::SelectOp) { return x != 0 ? y : z; })
      .Case([&](ap::ConvertOp) { return isBoolean   ? x != 0
                                        : isInteger ? std::trunc(x)
                                                    : x; })
      .Default([](Operation *) { return std::nullopt; });
}

/// Folds one element of an op that computes each on its own. A gather out of range has no value.
static std::optional<Number> foldAt(Operation *op, Operands in, ArrayRef<int64_t> at) {
  if (auto iota = dyn_cast<ap::IotaOp>(op))
    return at[iota.getDim()];
  if (auto slice = dyn_cast<ap::SliceOp>(op)) {
    Dims from(at);
    from[slice.getDim()] += slice.getStart();
    return in[0]->at(from);
  }
  if (auto gather = dyn_cast<ap::GatherOp>(op)) {
    Dims from;
    Operands indices = in.drop_front();
    for (auto [dim, size] : llvm::zip_equal(gather.getDims(), in[0]->type.getShape())) {
      from.push_back(dim >= 0 ? at[dim] : static_cast<int64_t>(indices.consume_front()->at(at)));
      if (from.back() < 0 || from.back() >= size)
        return std::nullopt;
    }
    return in[0]->at(from);
  }
  if (std::optional<Dims> dims = ap::getDimMap(op))
    return in[0]->at(
        llvm::map_to_vector(*dims, [&](int64_t dim) { return dim < 0 ? 0 : at[dim]; }));
  if (!isa<ElementwiseOp>(op))
    return std::nullopt;
  auto get = [&](size_t number) { return number < in.size() ? in[number]->at(at) : 0; };
  return foldElement(op, get(0), get(1), get(2));
}

static void place(const Array &part, int64_t dim, int64_t start, Array &result) {
  forEachIndex(part.type.getShape(), [&](ArrayRef<int64_t> at) {
    Dims to(at);
    to[dim] += start;
    result.at(to) = part.at(at);
  });
}

/// Fills `result`, which starts as zeros.
static bool foldOp(Operation *op, Operands in, Array &result) {
  Type element = result.type.getElementType();
  bool isKnown = true;
  if (auto constant = dyn_cast<ap::ConstantOp>(op)) {
    auto elements = cast<DenseElementsAttr>(constant.getValue());
    for (auto [offset, value] : llvm::enumerate(result.values))
      value = element.isFloat() ? toNumber(elements.getValues<APFloat>()[offset])
                                : toNumber(elements.getValues<APInt>()[offset], element);
  } else if (isa<ap::ReshapeOp>(op)) {
    result.values = in[0]->values;
  } else if (auto pad = dyn_cast<ap::PadOp>(op)) {
    place(*in[0], pad.getDim(), pad.getStart(), result);
  } else if (auto join = dyn_cast<ap::ConcatOp>(op)) {
    int64_t start = 0;
    for (const Array *part : in) {
      place(*part, join.getDim(), start, result);
      start += part->type.getDimSize(join.getDim());
    }
  } else if (auto reduce = dyn_cast<ap::ReduceOp>(op)) {
    llvm::fill(result.values, getIdentity(reduce.getCombiner()));
    forEachIndex(in[0]->type.getShape(), [&, kept = reduce.getKeptDims()](ArrayRef<int64_t> at) {
      Number &total = result.at(pick(at, kept));
      total = combine(reduce.getCombiner(), total, in[0]->at(at));
    });
  } else if (auto scan = dyn_cast<ap::ScanOp>(op); scan && !scan.getReverse()) {
    forEachIndex(result.type.getShape(), [&](ArrayRef<int64_t> at) {
      Dims before(at);
      result.at(at) = in[0]->at(at) + (before[scan.getDim()]-- > 0 ? result.at(before) : 0);
    });
  } else {
    forEachIndex(result.type.getShape(), [&](ArrayRef<int64_t> at) {
      std::optional<Number> value = isKnown ? foldAt(op, in, at) : std::nullopt;
      isKnown = value.has_value();
      result.at(at) = value.value_or(0);
    });
  }
  return isKnown;
}

/// Rounds floats to their type. An integer that overflows is left to the program.
static bool fitToType(Array &array) {
  Type element = array.type.getElementType();
  if (element.isFloat()) {
    for (Number &value : array.values)
      value = toNumber(toFloat(value, element));
    return true;
  }
  Number count = std::ldexp(Number(1), static_cast<int>(element.getIntOrFloatBitWidth()));
  Number least = element.isUnsignedInteger() || element.isInteger(1) ? 0 : -count / 2;
  return llvm::all_of(array.values, [&](Number x) { return x >= least && x < least + count; });
}

/// Folds a composite op's primitives, which are built in a block outside the program.
bool Folder::foldComposite(CompositeOp op, Array &result) {
  if (isa<ap::UniformOp, ap::DropoutOp, ap::SdpaOp>(*op))
    return false;
  Block primitives;
  TensorBuilder builder(op, op);
  builder.setInsertionPointToEnd(&primitives);
  Decomposer decomposer{builder, nullptr};
  const Array *folded = find(op.decompose(decomposer));
  if (folded)
    result.values = folded->values;
  for (Operation &primitive : primitives)
    for (Value value : primitive.getResults())
      outcomes.erase(value);
  return folded != nullptr;
}

/// A small tensor, such as a shape, is folded even after large ones have used up the allowance.
bool Folder::isAffordable(Value value) const {
  return sizeOf(value) <= std::clamp<int64_t>(elementsLeft, 64, 1 << 18);
}

const Array *Folder::find(Value root) {
  // Each value with the number of its operands that are done. A chain may be too long to recurse.
  SmallVector<std::pair<Value, unsigned>> stack{{root, 0}};
  while (!outcomes.contains(root)) {
    auto [value, done] = stack.back();
    Operation *op = value.getDefiningOp();
    Operation *obstacle = done > 0 ? outcomes[op->getOperand(done - 1)].obstacle : nullptr;
    if (!obstacle && done < op->getNumOperands()) {
      ++stack.back().second;
      if (!outcomes.contains(op->getOperand(done)))
        stack.emplace_back(op->getOperand(done), 0);
      continue;
    }
    stack.pop_back();
    if (obstacle || isa<ap::ReadOp>(op) || !isAffordable(value)) {
      outcomes[value].obstacle = obstacle ? obstacle : op;
      continue;
    }
    SmallVector<const Array *> in;
    for (Value operand : op->getOperands())
      in.push_back(outcomes[operand].array.get());
    elementsLeft -= sizeOf(value);
    int64_t visited = isa<ap::ReduceOp>(op) ? sizeOf(op->getOperand(0)) : 0;
    budget.spendBytes(std::max(visited, sizeOf(value)) * static_cast<int64_t>(sizeof(Number)));
    Array result{getTensorType(value), std::vector<Number>(sizeOf(value))};
    auto composite = dyn_cast<CompositeOp>(op);
    if ((composite ? foldComposite(composite, result) : foldOp(op, in, result)) &&
        fitToType(result))
      outcomes[value].array = std::make_unique<Array>(std::move(result));
    else
      outcomes[value].obstacle = op;
  }
  return outcomes[root].array.get();
}

std::string Folder::explain(Value value) const {
  Operation *obstacle = outcomes.find(value)->second.obstacle;
  if (auto read = dyn_cast<ap::ReadOp>(obstacle))
    return "depends on the data in " + cite(read.getGlobal());
  return "comes from an " + obstacle->getName().getStringRef().str() + " of " +
         show(obstacle->getResult(0).getType()) + ", which cannot be computed at import";
}

} // namespace autopar::importer
