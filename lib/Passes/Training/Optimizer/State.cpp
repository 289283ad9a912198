#include "State.h"

namespace autopar {

using ap::GlobalKind;
using ap::GlobalOp;

static std::string getStateName(StringRef owner, Slot slot) {
  return (owner + "." + stringifySlot(slot)).str();
}

GlobalOp addState(SymbolTable &symbols, dist::Layouts &layouts, GlobalOp owner, Slot slot,
                  RankedTensorType type, const Layout *layout) {
  GlobalKind kind = slot == Slot::Step ? GlobalKind::Counter : GlobalKind::Optimizer;
  GlobalOp state =
      ap::addGlobal(symbols, owner, kind, getStateName(owner.getSymName(), slot), type);
  state->setAttr(ap::stateName,
                 ap::StateAttr::get(owner.getContext(), slot, FlatSymbolRefAttr::get(owner)));
  if (layout)
    layouts.set(state, *layout);
  return state;
}

GlobalOp addCopy(SymbolTable &symbols, dist::Layouts &layouts, GlobalOp owner, Slot slot,
                 Type element, const Layout *layout) {
  GlobalOp copy = addState(symbols, layouts, owner, slot, owner.getType().clone(element), layout);
  // Checkpoints name a copy after the name that users know its owner by.
  if (std::string name = getStateName(owner.getUserNames().front(), slot);
      name != copy.getSymName())
    copy.setNamesAttr(Builder(copy.getContext()).getStrArrayAttr({name}));
  return copy;
}

GlobalOp findState(const SymbolTable &symbols, GlobalOp owner, Slot slot) {
  // Its symbol is another only if the model has taken that name.
  auto named = symbols.lookup<GlobalOp>(getStateName(owner.getSymName(), slot));
  if (!named || named.getState())
    return named;
  auto wanted = ap::StateAttr::get(owner.getContext(), slot, FlatSymbolRefAttr::get(owner));
  for (GlobalOp global : owner->getBlock()->getOps<GlobalOp>())
    if (global.getState() == wanted)
      return global;
  return nullptr;
}

GlobalOp getMaster(SymbolTable &symbols, dist::Layouts &layouts, GlobalOp parameter,
                   const proto::Optimizer &options) {
  Type stored = parameter.getType().getElementType(), wide = getAccumulatorType(stored);
  if (!options.master_weights() || wide == stored)
    return nullptr;
  if (GlobalOp master = findState(symbols, parameter, Slot::Master))
    return master;
  return addCopy(symbols, layouts, parameter, Slot::Master, wide,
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
