#include "Assignments.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_COMPLETEPASS
#include "autopar/Passes/Passes.h.inc"

void OpPlan::update() {
  if (std::optional<Sharding> applied = rule.apply(assignment))
    sharding = std::move(*applied);
}

EntryPlan makePlan(ap::EntryOp entry, function_ref<std::optional<Sharding>(Operation *)> getStart,
                   bool fixes) {
  EntryPlan plan;
  for (Operation &op : *entry.getBody()) {
    if (op.getNumResults() == 1 && ap::isFree(op.getResult(0)))
      continue;
    auto shardable = dyn_cast<ShardableOp>(op);
    OpPlan &added = plan.add({&op, shardable ? shardable.getShardingRule() : ShardingRule(&op)});
    std::optional<Sharding> start = getStart(&op);
    added.isFixed = (fixes && start) || added.rule.getIndices().empty();
    added.assignment = added.rule.getWhole();
    if (start) {
      added.assignment.indices = added.rule.infer(*start).indices;
      added.sharding = *start;
    }
    if (shardable)
      added.update();
  }
  return plan;
}

void applyPlan(EntryPlan &plan, dist::Layouts &layouts) {
  delayReductions(plan, layouts.getMesh());
  for (OpPlan &op : plan.plans)
    if (isa<ShardableOp>(op.op))
      layouts.setSharding(op.op, op.sharding);
}

namespace {

class Completion {
public:
  explicit Completion(ModuleOp module)
      : symbols(module), layouts(module), batchAxes(dist::getBatchAxes(layouts.getMesh())) {}

  void complete(ap::EntryOp entry) {
    // The first round settles the globals, so that all accesses to one agree in the second.
    EntryPlan plan = spread(entry);
    bool settled = false;
    for (OpPlan &op : plan.plans)
      if (ap::GlobalOp global = getGlobal(op.op); global && !layouts.get(global)) {
        layouts.set(global, op.sharding.front());
        settled = true;
      }
    if (settled)
      plan = spread(entry);
    applyPlan(plan, layouts);
  }

  void completeUnused(ap::GlobalOp global) {
    if (!layouts.get(global))
      layouts.set(global, Layout::whole(global.getType().getShape()));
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

  EntryPlan spread(ap::EntryOp entry) {
    EntryPlan plan = makePlan(entry, [&](Operation *op) { return getFixed(op); }, /*fixes=*/true);
    auto isState = [&](Operation *op) {
      ap::GlobalOp global = getGlobal(op);
      return global && global.isState();
    };
    spreadSplits(
        plan, layouts.getMesh(),
        [&](Operation *op) { return isState(op) && layouts.get(getGlobal(op)); },
        [&](Operation *op) { return isState(op) ? batchAxes : Axes(); });
    return plan;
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
    Completion completion(module);
    for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
      completion.complete(entry);
    for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
      completion.completeUnused(global);
    return success();
  }
};

} // namespace
} // namespace autopar
