#include "Bounds.h"

namespace autopar {

static Range join(Range a, Range b) {
  return {std::min(a.least, b.least), std::max(a.most, b.most)};
}

/// The range of a function that is monotonic in each operand. A corner that is NaN says nothing.
static Range combine(Range x, Range y, function_ref<double(double, double)> function) {
  std::array corners{function(x.least, y.least), function(x.least, y.most),
                     function(x.most, y.least), function(x.most, y.most)};
  if (llvm::any_of(corners, [](double corner) { return std::isnan(corner); }))
    return {};
  return {std::ranges::min(corners), std::ranges::max(corners)};
}

/// Allows for overflow and underflow in `element`, with a margin for rounding.
static Range roundTo(Range range, FloatType element) {
  const llvm::fltSemantics &format = element.getFloatSemantics();
  double large = APFloat::getLargest(format).convertToDouble() / 2;
  double small = APFloat::getSmallestNormalized(format).convertToDouble();
  auto roundUp = [&](double x) { return x > large ? HUGE_VAL : x < 0 && x > -small ? 0 : x; };
  return {-roundUp(-range.least), roundUp(range.most)};
}

static Range getRange(ap::ConstantOp constant) {
  if (std::optional<double> value = getSplat(constant.getResult()))
    return std::isnan(*value) ? Range() : Range{*value, *value};
  auto values = dyn_cast<DenseFPElementsAttr>(constant.getValue());
  // APFloat is slow, and a large table is not worth it.
  if (!values || (!values.getElementType().isF32() && values.size() > 1 << 16))
    return {};
  Range range{HUGE_VAL, -HUGE_VAL};
  if (values.getElementType().isF32())
    for (float value : values.getValues<float>())
      range = join(range, {value, value});
  else
    for (const APFloat &value : values)
      range = join(range, {value.convertToDouble(), value.convertToDouble()});
  return range;
}

/// Skips what only adds or drops dimensions of size 1.
static Value skipUnitDims(Value value) {
  auto getLongDims = [](Value x) {
    return llvm::filter_to_vector(shapeOf(x), [](int64_t size) { return size != 1; });
  };
  Operation *op = value.getDefiningOp();
  bool isSame = isa<ap::ReshapeOp, ap::BroadcastOp>(op) &&
                getLongDims(op->getOperand(0)) == getLongDims(value);
  return isSame ? skipUnitDims(op->getOperand(0)) : value;
}

/// Whether `total` is that reduction of `x`, laid along `x` by `spread`.
static bool isTotalOf(Value x, Combiner kind, Value total, ap::BroadcastOp spread) {
  auto reduce = skipUnitDims(total).getDefiningOp<ap::ReduceOp>();
  if (!reduce || reduce.getCombiner() != kind)
    return false;
  auto stop = reduce.getInput().getDefiningOp<ap::StopGradientOp>();
  SmallVector<int64_t> kept = otherDims(rankOf(x), reduce.getDims()), laid;
  llvm::erase_if(kept, [&](int64_t dim) { return dim >= rankOf(x) || shapeOf(x)[dim] == 1; });
  for (auto [dim, size] : llvm::zip(spread.getDims(), shapeOf(spread.getInput())))
    if (size != 1)
      laid.push_back(dim);
  return (reduce.getInput() == x || (stop && stop.getInput() == x)) && kept == laid;
}

/// Whether `x` is exp(y - max(y)), whose sums are at least 1.
static bool isShiftedPower(Value x) {
  auto power = x.getDefiningOp<ap::ExpOp>();
  auto shift = power ? power.getInput().getDefiningOp<ap::SubOp>() : nullptr;
  auto spread = shift ? shift.getRhs().getDefiningOp<ap::BroadcastOp>() : nullptr;
  return spread && isTotalOf(shift.getLhs(), Combiner::Max, spread.getInput(), spread);
}

/// Whether the op is a softmax, or x / (sum(x) + epsilon) with nothing negative. Intervals alone
/// cannot bound these, which are how a mixture of experts weights its partial sums.
bool Bounds::isShareOfSum(Operation *op) const {
  if (!isa<ap::MulOp, ap::DivOp>(op))
    return false;
  Value x = op->getOperand(0);
  auto spread = op->getOperand(1).getDefiningOp<ap::BroadcastOp>();
  if (!spread || get(x).least < 0)
    return false;
  Value total = skipUnitDims(spread.getInput());
  if (isa<ap::MulOp>(op)) {
    auto inverse = total.getDefiningOp<ap::DivOp>();
    return inverse && getSplat(inverse.getLhs()) == 1 && isShiftedPower(x) &&
           isTotalOf(x, Combiner::Sum, inverse.getRhs(), spread);
  }
  if (auto add = total.getDefiningOp<ap::AddOp>(); add && get(add.getRhs()).least >= 0)
    total = add.getLhs();
  return isTotalOf(x, Combiner::Sum, total, spread);
}

Range Bounds::infer(Operation *op) const {
  if (auto constant = dyn_cast<ap::ConstantOp>(op))
    return getRange(constant);
  if (op->getNumOperands() == 0)
    return {};
  Range x = get(op->getOperand(0)), y = get(op->getOperands().back());
  if (op->hasTrait<View>() || isa<ap::StopGradientOp, dist::ConstrainOp>(op))
    return x;
  if (isa<ap::GatherOp, ap::PadOp>(op))
    return join(x, {0, 0});
  if (isa<ap::SelectOp>(op))
    return join(get(op->getOperand(1)), y);
  if (isa<ap::MaxOp>(op))
    return {std::max(x.least, y.least), std::max(x.most, y.most)};
  if (isa<ap::MinOp>(op))
    return {std::min(x.least, y.least), std::min(x.most, y.most)};
  if (isa<ap::ConcatOp>(op)) {
    for (Value operand : op->getOperands())
      x = join(x, get(operand));
    return x;
  }
  // Integer arithmetic wraps around.
  if (!elementOf(op->getResult(0)).isFloat())
    return {};
  if (isa<ap::LogisticOp, ap::PhiloxOp>(op) || isShareOfSum(op))
    return {0, 1};
  if (isa<ap::TanhOp, ap::ErfOp, ap::SinOp, ap::CosOp, ap::SignOp>(op))
    return {-1, 1};
  if (isa<ap::ConvertOp>(op))
    return x;
  if (isa<ap::NegOp>(op))
    return {-x.most, -x.least};
  if (isa<ap::ExpOp>(op))
    return {0, std::exp(x.most)};
  if (isa<ap::AddOp>(op))
    return combine(x, y, std::plus());
  if (isa<ap::SubOp>(op))
    return combine(x, y, std::minus());
  if (isa<ap::MulOp>(op))
    return combine(x, y, std::multiplies());
  if (isa<ap::DivOp>(op) && !y.holdsZero())
    return combine(x, y, std::divides());
  if (isa<ap::ReduceOp, ap::ScatterAddOp>(op))
    return combine(x, {0, static_cast<double>(sizeOf(op->getOperand(0)))}, std::multiplies());
  return {};
}

void Bounds::add(Operation *op) {
  if (op->getNumResults() != 1)
    return;
  Value result = op->getResult(0);
  Range range = infer(op);
  if (auto element = dyn_cast<FloatType>(elementOf(result))) {
    ranges[result] = roundTo(range, element);
    return;
  }
  double limit = std::exp2(elementOf(result).getIntOrFloatBitWidth());
  ranges[result] = elementOf(result).isInteger(1)
                       ? Range{0, 1}
                       : Range{std::max(range.least, -limit), std::min(range.most, limit)};
}

Range Bounds::get(Value value) const { return ranges.lookup(value); }

} // namespace autopar
