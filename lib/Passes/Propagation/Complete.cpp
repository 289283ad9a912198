#include "Assignments.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_COMPLETEPASS
#include "autopar/Passes/Passes.h.inc"

void OpSharding::update() {
  if (std::optional<Sharding> applied = rule.apply(assignment))
    sharding = std::move(*applied);
}

EntrySharding startSharding(ap::EntryOp entry,
                            function_ref<std::optional<Sharding>(Operation *)> getStart,
                            bool fixes) {
  EntrySharding shardings;
  for (Operation &op : *entry.getBody()) {
    if (op.getNumResults() == 1 && ap::isFree(op.getResult(0)))
      continue;
    auto shardable = dyn_cast<ShardableOp>(op);
    OpSharding &added =
        shardings.add({&op, shardable ? shardable.getShardingRule() : ShardingRule(&op)});
    std::optional<Sharding> start = getStart(&op);
    added.isFixed = (fixes && start) || added.rule.getIndices().empty();
    added.assignment = added.rule.getUnsharded();
    if (start) {
      added.assignment.indices = added.rule.infer(*start).indices;
      added.sharding = *start;
    }
    if (shardable)
      added.update();
  }
  return shardings;
}

void applySharding(EntrySharding &shardings, dist::Layouts &layouts) {
  delayReductions(shardings, layouts.getMesh());
  for (OpSharding &op : shardings.ops)
    if (isa<ShardableOp>(op.op))
      layouts.setSharding(op.op, op.sharding);
}

namespace {

class ShardingPropagation {
public:
  explicit ShardingPropagation(ModuleOp module)
      : symbols(module), layouts(module), batchAxes(dist::getBatchAxes(layouts.getMesh())) {}

  void propagate(ap::EntryOp entry) {
    // The first round settles the globals, so that all accesses to one agree in the second.
    // A scalar has only one layout, and calls for no second round.
    EntrySharding shardings = spread(entry);
    bool settled = false;
    for (OpSharding &op : shardings.ops)
      if (ap::GlobalOp global = getGlobal(op.op); global && !layouts.get(global)) {
        layouts.set(global, op.sharding.front());
        settled |= global.getType().getRank() > 0;
      }
    if (settled)
      shardings = spread(entry);
    applySharding(shardings, layouts);
  }

  void replicateUnused(ap::GlobalOp global) {
    if (!layouts.get(global))
      layouts.set(global, Layout::replicated(global.getType().getShape()));
  }

private:
  ap::GlobalOp getGlobal(Operation *op) const { return ap::getAccessedGlobal(symbols, op); }

  /// The layouts that an op must keep, if any.
  std::optional<Sharding> getFixed(Operation *op) {
    if (ap::GlobalOp global = getGlobal(op); global && layouts.get(global))
      return Sharding{*layouts.get(global)};
    if (auto constraint = dyn_cast<dist::ConstrainOp>(op))
      return Sharding(2, layouts.resolve(constraint.getLayoutAttr()));
    return layouts.getSharding(op);
  }

  EntrySharding spread(ap::EntryOp entry) {
    EntrySharding shardings =
        startSharding(entry, [&](Operation *op) { return getFixed(op); }, /*fixes=*/true);
    auto isState = [&](Operation *op) {
      ap::GlobalOp global = getGlobal(op);
      return global && global.isState();
    };
    spreadSplits(
        shardings, layouts.getMesh(),
        [&](Operation *op) { return isState(op) && layouts.get(getGlobal(op)); },
        [&](Operation *op) { return isState(op) ? batchAxes : Axes(); });
    return shardings;
  }

  SymbolTable symbols;
  dist::Layouts layouts;
  Axes batchAxes;
};

struct Complete : impl::CompletePassBase<Complete> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &) override {
    if (failed(requirePrimitives(module)))
      return failure();
    for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
      if (global->hasAttr(dist::axesName)) {
        global.emitOpError("has axes but no layout; run --ap-factorize first");
        return failure();
      }
    ShardingPropagation propagation(module);
    for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
      propagation.propagate(entry);
    for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
      propagation.replicateUnused(global);
    return success();
  }
};

} // namespace
} // namespace autopar
