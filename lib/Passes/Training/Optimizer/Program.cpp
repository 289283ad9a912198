// Copies the program's own optimizer into an update.

#include "Update.h"
#include "mlir/IR/IRMapping.h"

namespace autopar {

using ap::OptimizerPart;

template <typename Op>
static ap::GlobalOp getOwner(Op op, const SymbolTable &symbols) {
  return op.getOwner() ? symbols.lookup<ap::GlobalOp>(*op.getOwner()) : nullptr;
}

LogicalResult chooseParameters(Update &update, ap::OptimizerOp optimizer,
                               const SymbolTable &symbols) {
  Update::Parameters all = std::exchange(update.getParameters(), {});
  auto choose = [&](ap::GlobalOp owner) -> Update::Parameter & {
    Update::Parameter &chosen = update.getParameters()[owner];
    chosen.global = owner;
    return chosen;
  };
  for (ap::GetOp op : optimizer.getOps<ap::GetOp>()) {
    ap::GlobalOp owner = getOwner(op, symbols);
    if (op.getPart() == OptimizerPart::Weight)
      choose(owner);
    if (op.getPart() != OptimizerPart::Gradient)
      continue;
    if (!all.contains(owner))
      return op.emitError() << "the optimizer reads the gradient of '"
                            << owner.getUserNames().front() << "', which gets none";
    choose(owner) = all[owner];
  }
  for (ap::SetOp op : optimizer.getOps<ap::SetOp>())
    if (op.getPart() == OptimizerPart::Weight)
      choose(getOwner(op, symbols));
  return success();
}

static Tensor get(Update &update, ap::GetOp op, ap::GlobalOp owner) {
  switch (op.getPart()) {
  case OptimizerPart::Weight:
    return update.readWeight(update.getParameters()[owner]);
  case OptimizerPart::Gradient:
    return update.getParameters()[owner].gradient;
  case OptimizerPart::State:
    return ap::read(update.getBuilder(),
                    update.getState(owner, op.getKey().value_or(""), op.getType()));
  case OptimizerPart::Setting:
    break;
  }
  StringRef name = op.getKey().value_or("");
  return name == "lr" ? update.readLearningRate() : update.readArgument(name, 0);
}

void applyProgram(Update &update, ap::OptimizerOp optimizer, const SymbolTable &symbols) {
  TensorBuilder &builder = update.getBuilder();
  // Executables that share a state need it in one order, which folding must not affect.
  for (ap::SetOp op : optimizer.getOps<ap::SetOp>())
    if (op.getPart() == OptimizerPart::State)
      update.getState(getOwner(op, symbols), op.getKey().value_or(""), op.getValue().getType());

  IRMapping copies;
  DenseSet<ap::GlobalOp> written;
  // For each op, a weight whose update it serves.
  DenseMap<Operation *, ap::GlobalOp> owners;
  for (Operation &op : *optimizer.getBody()) {
    builder.setSite(inPhase(&op, Phase::Update));
    if (auto getter = dyn_cast<ap::GetOp>(op)) {
      ap::GlobalOp owner = owners[&op] = getOwner(getter, symbols);
      copies.map(getter.getResult(), Value(get(update, getter, owner)));
    } else if (auto setter = dyn_cast<ap::SetOp>(op)) {
      ap::GlobalOp owner = getOwner(setter, symbols);
      Tensor value(builder, copies.lookup(setter.getValue()));
      if (setter.getPart() == OptimizerPart::State) {
        update.write(update.getState(owner, setter.getKey().value_or(""), value.type()), value);
        continue;
      }
      update.writeWeight(update.getParameters()[owner], value);
      written.insert(owner);
    } else {
      Operation *copy = builder.clone(op, copies);
      setSite(copy, builder.getSite());
      ap::GlobalOp owner;
      for (Value operand : op.getOperands())
        owner = owner ? owner : owners.lookup(operand.getDefiningOp());
      owners[&op] = owner;
      // An outer product is no work to speak of.
      if (auto matmul = dyn_cast<ap::DotOp>(op);
          matmul && owner && matmul.getFlops() > 2 * static_cast<double>(sizeOf(matmul)))
        copies.map(matmul.getResult(), Value(update.divide(owner, {builder, copy->getResult(0)})));
    }
  }
  // The update has taken over the model's writes to all that it reads.
  for (const auto &[global, parameter] : update.getParameters())
    if (!written.contains(global) &&
        (parameter.written || findState(symbols, global, Slot::BeforeMerge)))
      update.writeWeight(parameter, update.readWeight(parameter));
}

} // namespace autopar
