#include "Ramps.h"

#include "autopar/Dialect/Exec.h"

#include "llvm/ADT/TypeSwitch.h"

namespace autopar {
namespace {

/// No type that has a ramp wraps below this, and the product of two such numbers fits in 64 bits.
constexpr int64_t largest = INT32_MAX;
constexpr int deepest = 64;

bool hasRamp(Type element) {
  return element.isInteger(1) || element.isSignlessInteger(32) || element.isSignlessInteger(64);
}

Ramp getFlat(size_t rank, int64_t low, int64_t high) {
  return {SmallVector<int64_t, 4>(rank), low, high};
}

/// The value that a fusion, a batch or a loop passes in or out as this one, or null.
Value getPassedValue(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation *owner = argument.getOwner()->getParentOp();
    auto loop = dyn_cast<dist::RepeatOp>(owner);
    bool isInput = isa<ap::FusionOp, exec::BatchOp>(owner) ||
                   (loop && argument.getArgNumber() < loop.getInputs().size());
    return isInput ? owner->getOperand(argument.getArgNumber()) : nullptr;
  }
  if (Operation *op = value.getDefiningOp(); isa<ap::FusionOp, exec::BatchOp>(op))
    return op->getRegion(0).front().getTerminator()->getOperand(
        cast<OpResult>(value).getResultNumber());
  return nullptr;
}

/// Gives the ramp one slope along the row-major order. What that misses widens its range.
Ramp reshape(const Ramp &ramp, ArrayRef<int64_t> from, ArrayRef<int64_t> to) {
  const auto *major = llvm::find_if(from, [](int64_t size) { return size > 1; });
  size_t first = major - from.begin();
  int64_t slope =
      major == from.end() ? 0 : ramp.slopes[first] / llvm::product_of(from.drop_front(first + 1));
  auto along = [&](ArrayRef<int64_t> shape) {
    Ramp even = getFlat(shape.size(), 0, 0);
    for (size_t dim = 0; dim < shape.size(); ++dim)
      even.slopes[dim] = shape[dim] > 1 ? slope * llvm::product_of(shape.drop_front(dim + 1)) : 0;
    return even;
  };
  Ramp result = along(to);
  std::tie(result.low, result.high) = ramp.plus(along(from), -1).getRange(from);
  return result;
}

/// The longest piece gives the slopes, and the range covers how the others differ from it.
Ramp concatenate(ap::ConcatOp op, ArrayRef<Ramp> pieces) {
  auto sizes = llvm::map_to_vector(op.getInputs(), [](Value piece) { return sizeOf(piece); });
  Ramp line{pieces[llvm::max_element(sizes) - sizes.begin()].slopes};
  Ramp result{line.slopes, largest, -largest};
  for (auto [input, piece] : llvm::zip_equal(op.getInputs(), pieces)) {
    auto [low, high] = piece.plus(line, -1).getRange(shapeOf(input));
    result.low = std::min(result.low, low);
    result.high = std::max(result.high, high);
    line.low = line.high += line.slopes[op.getDim()] * shapeOf(input)[op.getDim()];
  }
  return result;
}

/// What a comparison gives if the difference of its sides is anywhere in [low, high].
std::optional<bool> compare(Predicate predicate, int64_t low, int64_t high) {
  auto holds = [&](int64_t difference) {
    return predicate == Predicate::Eq   ? difference == 0
           : predicate == Predicate::Ne ? difference != 0
           : predicate == Predicate::Lt ? difference < 0
           : predicate == Predicate::Le ? difference <= 0
           : predicate == Predicate::Gt ? difference > 0
                                        : difference >= 0;
  };
  if (holds(low) != holds(high) || holds(low) != holds(std::clamp<int64_t>(0, low, high)))
    return std::nullopt;
  return holds(low);
}

} // namespace

std::optional<int64_t> Ramp::getConstant() const {
  bool isFlat = llvm::all_of(slopes, [](int64_t slope) { return slope == 0; });
  return isFlat && low == high ? std::optional(low) : std::nullopt;
}

std::pair<int64_t, int64_t> Ramp::getRange(ArrayRef<int64_t> shape) const {
  std::pair range(low, high);
  for (auto [slope, size] : llvm::zip_equal(slopes, shape))
    (slope < 0 ? range.first : range.second) += slope * (size - 1);
  return range;
}

Ramp Ramp::plus(const Ramp &other, int64_t factor) const {
  Ramp sum{slopes, low + factor * (factor < 0 ? other.high : other.low),
           high + factor * (factor < 0 ? other.low : other.high)};
  for (auto [slope, added] : llvm::zip_equal(sum.slopes, other.slopes))
    slope += factor * added;
  return sum;
}

Ramp Ramp::laidAlong(ArrayRef<int64_t> dims, size_t rank) const {
  Ramp result = getFlat(rank, low, high);
  for (auto [dim, slope] : llvm::zip_equal(dims, slopes))
    if (dim >= 0)
      result.slopes[dim] = slope;
  return result;
}

ArrayRef<int64_t> Ramps::getShape(Value value) const {
  return value.getParentBlock() == scalars ? ArrayRef(scalarShape) : shapeOf(value);
}

std::optional<Ramp> Ramps::find(Value value, int depth) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  if (depth > deepest || !isa<RankedTensorType>(value.getType()) || !hasRamp(elementOf(value)) ||
      sizeOf(value) == 0)
    return std::nullopt;
  std::optional<Ramp> ramp = derive(value, depth + 1);
  if (ramp) {
    for (auto [slope, size] : llvm::zip_equal(ramp->slopes, getShape(value)))
      slope = size == 1 ? 0 : slope;
    if (auto [low, high] = ramp->getRange(getShape(value)); low < -largest || high > largest)
      ramp.reset();
  }
  return known[value] = ramp;
}

std::optional<Ramp> Ramps::derive(Value value, int depth) {
  if (Value passed = getPassedValue(value))
    return find(passed, depth);
  Operation *op = value.getDefiningOp();
  if (!op)
    return std::nullopt;
  SmallVector<Ramp, 2> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Ramp> ramp = find(operand, depth);
    if (!ramp)
      return std::nullopt;
    operands.push_back(std::move(*ramp));
  }
  ArrayRef<int64_t> shape = getShape(value);
  if (std::optional<SmallVector<int64_t>> dims = ap::getDimMap(op))
    return operands[0].laidAlong(*dims, shape.size());

  using Result = std::optional<Ramp>;
  auto filled = [&](std::optional<double> number) -> Result {
    if (!number || std::abs(*number) > largest)
      return std::nullopt;
    return getFlat(shape.size(), static_cast<int64_t>(*number), static_cast<int64_t>(*number));
  };
  Ramp zero = getFlat(shape.size(), 0, 0);
  return TypeSwitch<Operation *, Result>(op)
      .Case([&](ap::ConstantOp) { return filled(getSplat(value)); })
      .Case([&](ap::IotaOp iota) {
        zero.slopes[iota.getDim()] = 1;
        return zero;
      })
      .Case([&](dist::PerRankOp table) {
        return getFlat(0, *llvm::min_element(table.getValues()),
                       *llvm::max_element(table.getValues()));
      })
      .Case<ap::AfterOp, ap::StopGradientOp>([&](auto) { return operands[0]; })
      .Case([&](ap::ConvertOp) {
        return elementOf(value).isInteger(1) ? std::nullopt : Result(operands[0]);
      })
      .Case([&](ap::ReshapeOp own) { return reshape(operands[0], shapeOf(own.getInput()), shape); })
      .Case([&](ap::SliceOp slice) {
        zero.low = zero.high = operands[0].slopes[slice.getDim()] * slice.getStart();
        return operands[0].plus(zero, 1);
      })
      .Case([&](ap::ConcatOp concat) { return concatenate(concat, operands); })
      .Case([&](ap::NegOp) { return zero.plus(operands[0], -1); })
      .Case([&](ap::AddOp) { return operands[0].plus(operands[1], 1); })
      .Case([&](ap::SubOp) { return operands[0].plus(operands[1], -1); })
      .Case([&](ap::MulOp) -> Result {
        for (int side : {0, 1})
          if (std::optional<int64_t> factor = operands[side].getConstant())
            return zero.plus(operands[1 - side], *factor);
        return std::nullopt;
      })
      .Case([&](ap::RemOp) -> Result {
        std::optional<int64_t> divisor = operands[1].getConstant();
        if (!divisor || *divisor <= 0 || operands[0].getRange(shape).first < 0)
          return std::nullopt;
        return getFlat(shape.size(), 0, *divisor - 1);
      })
      .Case([&](ap::CompareOp test) {
        auto [low, high] = operands[0].plus(operands[1], -1).getRange(shape);
        return filled(compare(test.getPredicate(), low, high));
      })
      .Case([&](ap::ScanOp) { return operands[0].getConstant() == 0 ? filled(0) : std::nullopt; })
      .Default(std::nullopt);
}

} // namespace autopar
