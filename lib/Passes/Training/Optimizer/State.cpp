#include "State.h"

#include "autopar/Support/Error.h"

namespace autopar {

using ap::GlobalKind;
using ap::GlobalOp;

static std::string getStateName(StringRef owner, Slot slot) {
  return (owner + "." + stringifySlot(slot)).str();
}

GlobalOp addState(SymbolTable &symbols, dist::Layouts &layouts, GlobalOp owner, Slot slot,
                  RankedTensorType type, const Layout *layout) {
  GlobalOp state = ap::addGlobal(symbols, owner, GlobalKind::Optimizer,
                                 getStateName(owner.getSymName(), slot), type);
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

/// The slot that the strategy's optimizers have for the same, so that checkpoints serve both.
static Slot chooseSlot(GlobalOp owner, StringRef key, RankedTensorType type) {
  Slot slot = ap::symbolizeSlot(key).value_or(Slot::Named);
  bool fits = slot == Slot::Step ? type.getRank() == 0 && type.getElementType().isInteger(64)
                                 : type.getShape() == owner.getType().getShape();
  return fits ? slot : Slot::Named;
}

static Layout deriveLayout(dist::Layouts &layouts, GlobalOp owner, ArrayRef<int64_t> shape) {
  Layout layout = Layout::replicated(shape);
  const Layout *full = layouts.get(owner), *shard = layouts.get(owner, dist::updateLayoutName);
  const Layout *own = shard ? shard : full;
  if (!own)
    return layout;
  if (own->dims.size() == shape.size()) {
    for (auto [dim, owners] : llvm::zip(layout.dims, own->dims))
      if (dim.getSize() == owners.getSize())
        dim = owners;
    return layout;
  }
  // State as large as its owner is worth ZeRO's sharding, whatever its shape.
  bool isLarge = llvm::product_of(shape) >= owner.getType().getNumElements();
  return shard && full && isLarge ? splitFurther(layout, shard->getSplitAxes()) : layout;
}

GlobalOp getKeyedState(SymbolTable &symbols, dist::Layouts &layouts, const Site &site,
                       GlobalOp owner, StringRef key, RankedTensorType type) {
  Slot slot = owner ? chooseSlot(owner, key, type) : Slot::Named;
  std::string name = owner ? (owner.getSymName() + "." + key).str() : key.str();
  GlobalOp state =
      slot == Slot::Named ? symbols.lookup<GlobalOp>(name) : findState(symbols, owner, slot);
  GlobalKind kind = slot == Slot::Step ? GlobalKind::Counter : GlobalKind::Optimizer;
  if (state && (state.getKind() != kind || state.getType() != type))
    throw Error("the name '" + name + "' is needed for the optimizer's state; rename the model's");
  if (state)
    return state;
  state = ap::addGlobal(symbols, owner ? Site(owner) : site, kind, name, type);
  if (owner)
    state->setAttr(ap::stateName,
                   ap::StateAttr::get(owner.getContext(), slot, FlatSymbolRefAttr::get(owner)));
  if (slot != Slot::Step)
    layouts.set(state, owner ? deriveLayout(layouts, owner, type.getShape())
                             : Layout::replicated(type.getShape()));
  return state;
}

GlobalOp getArgument(SymbolTable &symbols, const Site &site, StringRef name, double byDefault) {
  std::string symbol = ("ap." + name).str();
  if (auto known = symbols.lookup<GlobalOp>(symbol);
      known && known.getKind() == GlobalKind::Argument)
    return known;
  Builder builder(site.location.getContext());
  GlobalOp argument = ap::addGlobal(symbols, site, GlobalKind::Argument, symbol,
                                    RankedTensorType::get({}, builder.getF64Type()));
  argument.setNamesAttr(builder.getStrArrayAttr({name}));
  argument.setDefaultValueAttr(builder.getF64FloatAttr(byDefault));
  return argument;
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
