#include "State.h"

namespace autopar {

using ap::GlobalKind;
using ap::GlobalOp;

GlobalOp addState(SymbolTable &symbols, dist::Layouts &layouts, GlobalOp owner, StringRef suffix,
                  RankedTensorType type, const Layout *layout) {
  GlobalKind kind = suffix == stepSuffix ? GlobalKind::Counter : GlobalKind::Optimizer;
  GlobalOp state =
      ap::addGlobal(symbols, owner.getLoc(), kind, (owner.getSymName() + "." + suffix).str(), type);
  if (layout)
    layouts.set(state, *layout);
  return state;
}

GlobalOp addCopy(SymbolTable &symbols, dist::Layouts &layouts, GlobalOp owner, StringRef suffix,
                 Type element, const Layout *layout) {
  GlobalOp copy = addState(symbols, layouts, owner, suffix, owner.getType().clone(element), layout);
  // The runtime knows the owner by its user's name, and not by its symbol.
  if (std::string name = owner.getUserNames().front() + "." + suffix.str();
      name != copy.getSymName())
    copy.setNamesAttr(Builder(copy.getContext()).getStrArrayAttr({name}));
  return copy;
}

GlobalOp findCopy(const SymbolTable &symbols, GlobalOp owner, StringRef suffix, Type element) {
  auto copy = symbols.lookup<GlobalOp>((owner.getSymName() + "." + suffix).str());
  bool fits = copy && copy.getKind() == GlobalKind::Optimizer &&
              copy.getType() == owner.getType().clone(element);
  return fits ? copy : nullptr;
}

GlobalOp findOwner(const SymbolTable &symbols, GlobalOp state) {
  auto [owner, suffix] = state.getSymName().rsplit('.');
  bool isOwned = state.getKind() == GlobalKind::Optimizer ||
                 (state.getKind() == GlobalKind::Counter && suffix == stepSuffix);
  return isOwned ? symbols.lookup<GlobalOp>(owner) : nullptr;
}

GlobalOp getMaster(SymbolTable &symbols, dist::Layouts &layouts, GlobalOp parameter,
                   const proto::Optimizer &options) {
  Type stored = parameter.getType().getElementType(), wide = getAccumulatorType(stored);
  if (!options.master_weights() || wide == stored)
    return nullptr;
  if (GlobalOp master = findCopy(symbols, parameter, "master", wide))
    return master;
  return addCopy(symbols, layouts, parameter, "master", wide,
                 layouts.get(parameter, dist::updateLayoutName));
}

Tensor refine(const Tensor &stored, GlobalOp master) {
  Tensor coarse = stored.widened();
  if (!master)
    return coarse;
  Tensor fine = ap::read(stored.getBuilder(), master);
  return select(fine.to(stored.element()).widened().is(Predicate::Eq, coarse), fine, coarse);
}

SmallVector<ap::WriteOp> findModelWrites(ap::EntryOp train, const SymbolTable &symbols) {
  return llvm::filter_to_vector(train.getOps<ap::WriteOp>(), [&](ap::WriteOp write) {
    GlobalOp global = ap::getAccessedGlobal(symbols, write);
    return global.isWeight() || global.getKind() == GlobalKind::Buffer;
  });
}

} // namespace autopar
