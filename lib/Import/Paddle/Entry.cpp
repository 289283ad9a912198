#include "Entry.h"

namespace autopar::paddle {

Item Entry::get(Variable variable) {
  if (auto found = items.find(variable); found != items.end()) {
    budget.spend(std::ssize(found->second.tensors) / 8);
    return found->second;
  }
  ap::GlobalOp global = program.globals.lookup(variable);
  return global ? Item{{ap::read(builder, global)}} : Item();
}

void Entry::set(Variable variable, Item item) {
  if (ap::GlobalOp global = program.globals.lookup(variable);
      program.weights.contains(global) && !item.hasFailed) {
    require(item.tensors.size() == 1 && item.tensors[0].type() == global.getType(),
            "it changes the type of the weight " + cite(global.getUserNames().front()));
    require(global.getKind() != ap::GlobalKind::Parameter,
            "it overwrites the parameter " + cite(global.getUserNames().front()) +
                ", which only the optimizer may change");
    require(!program.fixed.contains(global),
            "it overwrites " + cite(global.getUserNames().front()) +
                ", which decides a shape or a branch, and those are static");
    global.setKind(ap::GlobalKind::Buffer);
    writes[global] = stopGradient(item.tensors[0]);
  }
  items[variable] = std::move(item);
}

ap::GlobalOp Entry::findGlobal(const Tensor &x) const {
  return ap::getAccessedGlobal(program.symbols, Value(x).getDefiningOp());
}

bool Entry::isTrained(const Tensor &x) {
  Block &block = *builder.getInsertionBlock();
  for (Operation &op :
       llvm::make_range(scanned ? std::next(scanned->getIterator()) : block.begin(), block.end())) {
    ap::GlobalOp global = ap::getAccessedGlobal(program.symbols, &op);
    if (global ? global.getKind() == ap::GlobalKind::Parameter
               : !isa<ap::StopGradientOp>(op) &&
                     llvm::any_of(op.getOperands(), [&](Value y) { return trained.contains(y); }))
      for (Value result : op.getResults())
        if (elementOf(result).isFloat())
          trained.insert(result);
    scanned = &op;
  }
  return trained.contains(x);
}

Tensor Entry::stopGradient(const Tensor &x) {
  return isTrained(x) ? x.map<ap::StopGradientOp>() : x;
}

} // namespace autopar::paddle
