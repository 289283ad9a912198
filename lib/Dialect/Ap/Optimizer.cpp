#include "autopar/Dialect/Ops.h"

#include <map>
#include <set>

#define GET_OP_CLASSES
#include "autopar/Dialect/Optimizer.cpp.inc"

namespace autopar::ap {

LogicalResult OptimizerOp::verifyRegions() {
  using Place = std::tuple<OptimizerPart, StringRef, StringRef>;
  std::map<Place, Type> types;
  std::set<Place> set;
  auto getPlace = [](auto op) {
    return Place(op.getPart(), op.getKey().value_or(""), op.getOwner().value_or(""));
  };
  for (Operation &op : *getBody()) {
    if (op.getName().getDialectNamespace() != "ap" ||
        isa<GlobalOp, EntryOp, WriteOp, GradientOp, CustomGradientOp, GradientOfOp, PassGradientOp,
            ExpertsOp, ExpertsGradOp, FusionOp>(op))
      return op.emitOpError("is not supported in an optimizer");
    auto getter = dyn_cast<GetOp>(op);
    auto setter = dyn_cast<SetOp>(op);
    if (!getter && !setter)
      continue;
    Place place = getter ? getPlace(getter) : getPlace(setter);
    Type type = getter ? getter.getType() : setter.getValue().getType();
    if (Type first = types.try_emplace(place, type).first->second; first != type)
      return op.emitOpError() << "has " << type << ", but an earlier access has " << first;
    if (setter && !set.insert(place).second)
      return op.emitOpError("sets the same tensor as an earlier op");
  }
  return success();
}

/// The state that the compiler adds has these keys. A program may keep the same under the others.
static bool isReserved(StringRef key) {
  std::optional<Slot> slot = symbolizeSlot(key);
  return slot &&
         !llvm::is_contained(
             {Slot::Momentum, Slot::ExpAvg, Slot::ExpAvgSq, Slot::Step, Slot::Named}, *slot);
}

template <typename Op>
static LogicalResult verifyAccess(Op op, RankedTensorType type, SymbolTableCollection &symbols) {
  OptimizerPart part = op.getPart();
  bool isNamed = part == OptimizerPart::State || part == OptimizerPart::Setting;
  if (isNamed == op.getKey().value_or("").empty() || (!isNamed && op.getKey()))
    return op.emitOpError("must have a key if and only if it is for state or a setting");
  if (!isUtf8(op.getKey().value_or("")))
    return op.emitOpError("needs a key in UTF-8");
  if (part == OptimizerPart::Setting)
    return type.getRank() == 0 && type.getElementType().isF64() && !op.getOwner()
               ? success()
               : op.emitOpError("is for a setting, which is a tensor<f64> of no weight");
  if (!op.getOwner())
    return isNamed ? success() : op.emitOpError("must say of which weight");
  auto owner = symbols.lookupNearestSymbolFrom<GlobalOp>(op, op.getOwnerAttr());
  if (!owner || !(owner.isWeight() || owner.getKind() == GlobalKind::Buffer))
    return op.emitOpError() << "names " << op.getOwnerAttr() << ", which is no weight or buffer";
  if (isNamed)
    return isReserved(*op.getKey())
               ? op.emitOpError() << "has the key '" << *op.getKey() << "', which is the compiler's"
               : success();
  Type wide = owner.getType().clone(getAccumulatorType(owner.getType().getElementType()));
  return type == wide ? success()
                      : op.emitOpError() << "has " << type << ", but " << op.getOwnerAttr()
                                         << " is updated as " << wide;
}

LogicalResult GetOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyAccess(*this, getType(), symbols);
}

LogicalResult SetOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (getPart() == OptimizerPart::Gradient || getPart() == OptimizerPart::Setting)
    return emitOpError("can set only a weight or state");
  return verifyAccess(*this, getValue().getType(), symbols);
}

} // namespace autopar::ap
