#include "CustomGradients.h"

namespace autopar {

bool CustomGradient::isLinear() const {
  DenseSet<Value> scaled;
  auto isScaled = [&](Value value) { return scaled.contains(value) || getSplat(value) == 0; };
  for (Operation *op : backward) {
    if (auto pass = dyn_cast<ap::PassGradientOp>(op); pass && !isScaled(pass.getGradient()))
      return false;
    ShardingRule::OperandSet operands;
    for (OpOperand &operand : op->getOpOperands())
      if (scaled.contains(operand.get()))
        operands.push_back(operand.getOperandNumber());
    if (op->getNumResults() == 0 || (operands.empty() && !isa<ap::GradientOfOp>(op)))
      continue;
    auto covers = [&](const ShardingRule::OperandSet &set) {
      return llvm::all_of(operands, [&](unsigned n) { return llvm::is_contained(set, n); }) &&
             llvm::all_of(set, [&](unsigned n) { return isScaled(op->getOperand(n)); });
    };
    bool onlyRounds = isa<ap::ConvertOp>(op) && elementOf(op->getResult(0)).isFloat();
    if (!operands.empty() && !onlyRounds) {
      auto shardable = dyn_cast<ShardableOp>(op);
      if (!shardable || llvm::none_of(shardable.getShardingRule().getLinearSets(), covers))
        return false;
    }
    scaled.insert_range(op->getResults());
  }
  return true;
}

ap::CustomGradientOp CustomGradients::getResult(ap::GradientOfOp op) {
  Operation *source = op.getInput().getDefiningOp();
  while (!isa<ap::CustomGradientOp>(source) && source->getNumOperands() > 0)
    source = source->getOperand(0).getDefiningOp();
  return dyn_cast<ap::CustomGradientOp>(source);
}

CustomGradients::CustomGradients(Block &body) : body(body) {
  for (ap::CustomGradientOp result : body.getOps<ap::CustomGradientOp>())
    calls[result.getId()].results.push_back(result);
  if (calls.empty() && body.getOps<ap::PassGradientOp>().empty())
    return;

  for (Operation &op : body) {
    if (auto pass = dyn_cast<ap::PassGradientOp>(op))
      owners[&op] = {pass.getId()};
    else if (auto gradient = dyn_cast<ap::GradientOfOp>(op); gradient && getResult(gradient))
      owners[&op] = {getResult(gradient).getId()};
    else
      for (Value operand : op.getOperands())
        if (auto ids = owners.lookup(operand.getDefiningOp()); !ids.empty())
          owners[&op] = ids;
  }
  auto feedsBackward = [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (auto pass = dyn_cast<ap::PassGradientOp>(user))
      return &use == &pass.getGradientMutable();
    return owners.contains(user) && !isa<ap::GradientOfOp, ap::AfterOp>(user);
  };
  for (Operation &op : llvm::reverse(body)) {
    if (owners.contains(&op) || op.getNumOperands() == 0 || op.use_empty() ||
        isa<ap::CustomGradientOp>(op) || !llvm::all_of(op.getUses(), feedsBackward))
      continue;
    SmallVector<int64_t, 1> ids;
    for (Operation *user : op.getUsers())
      for (int64_t id : owners.at(user))
        if (!llvm::is_contained(ids, id))
          ids.push_back(id);
    owners[&op] = ids;
  }
  for (Operation &op : body)
    for (int64_t id : owners.lookup(&op))
      calls[id].backward.push_back(&op);
}

LogicalResult CustomGradients::verify(Block &body) {
  DenseMap<int64_t, Operation *> firstResults;
  for (ap::CustomGradientOp result : body.getOps<ap::CustomGradientOp>())
    firstResults.try_emplace(result.getId(), result);
  // The call whose gradients each value depends on.
  DenseMap<Value, int64_t> ids;
  for (Operation &op : body) {
    std::optional<int64_t> id;
    if (auto gradient = dyn_cast<ap::GradientOfOp>(op)) {
      auto result = gradient.getInput().getDefiningOp<ap::CustomGradientOp>();
      if (!result)
        return op.emitOpError("must take the result of an ap.custom_gradient");
      id = result.getId();
    } else if (auto pass = dyn_cast<ap::PassGradientOp>(op)) {
      id = pass.getId();
      Operation *first = firstResults.lookup(*id);
      if (!first || !pass.getTarget().getDefiningOp()->isBeforeInBlock(first) ||
          ids.contains(pass.getTarget()))
        return op.emitOpError("needs a target from before each ap.custom_gradient with its id");
    }
    for (Value operand : op.getOperands()) {
      auto known = ids.find(operand);
      if (known == ids.end())
        continue;
      if (isa<ap::OutputOp, ap::WriteOp, ap::CustomGradientOp>(op) || (id && id != known->second))
        return op.emitOpError("uses an ap.gradient_of outside the backward pass that it is for");
      id = known->second;
    }
    if (id)
      for (Value result : op.getResults())
        ids[result] = *id;
  }
  return success();
}

bool CustomGradients::areLinear() const {
  return llvm::all_of(llvm::make_second_range(calls), std::mem_fn(&CustomGradient::isLinear));
}

static void hoist(Operation *op, Operation *before) {
  if (op == before || op->isBeforeInBlock(before))
    return;
  for (Value operand : op->getOperands())
    hoist(operand.getDefiningOp(), before);
  op->moveBefore(before);
}

void CustomGradients::hoistTargets() {
  for (CustomGradient &call : llvm::make_second_range(calls))
    for (Operation *op : call.backward)
      if (auto pass = dyn_cast<ap::PassGradientOp>(op); pass && !call.results.empty())
        hoist(pass.getTarget().getDefiningOp(), call.results.front());
}

void CustomGradients::erase() {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body))) {
    if (auto result = dyn_cast<ap::CustomGradientOp>(op))
      result.replaceAllUsesWith(result.getInput());
    if (isa<ap::CustomGradientOp>(op) || owners.erase(&op))
      op.erase();
  }
  calls.clear();
}

} // namespace autopar
