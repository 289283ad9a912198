#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_RESHARDPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// The op that computed a value, seen through the steps that moved it.
Operation *getOrigin(Value value) {
  while (auto step = value.getDefiningOp<dist::RedistributionOp>())
    value = step->getOperand(0);
  return value.getDefiningOp();
}

class Resharding {
public:
  explicit Resharding(dist::Layouts &layouts) : layouts(layouts) {}

  LogicalResult run(ap::EntryOp entry) {
    for (Operation &op : llvm::make_early_inc_range(*entry.getBody())) {
      if (op.getNumResults() == 1 && ap::isFree(op.getResult(0)))
        continue;
      std::optional<Sharding> sharding = layouts.getSharding(&op);
      if (!sharding)
        return op.emitOpError("has no layouts; run --ap-complete first");
      for (OpOperand &operand : op.getOpOperands())
        operand.set(convert(operand.get(), (*sharding)[operand.getOperandNumber()], &op));
      if (auto constraint = dyn_cast<dist::ConstrainOp>(op)) {
        constraint.getResult().replaceAllUsesWith(constraint.getInput());
        constraint.erase();
      }
    }
    ap::eraseDeadOps(*entry.getBody());
    return success();
  }

private:
  /// `value` in the layout `target`, built before `user` unless it exists.
  Value convert(Value value, const Layout &target, Operation *user) {
    if (ap::isFree(value))
      value = remake(value, target.reduced(), user);
    const Layout &source = *layouts.getGiven(value);
    if (source == target)
      return value;
    if (Value known = versions.lookup({value, layouts.print(target)}))
      return known;
    // A sum that several users need is reduced once for all.
    if (!source.partial.empty() && target.partial.empty() && target != source.reduced() &&
        !value.hasOneUse())
      return convert(convert(value, source.reduced(), user), target, user);

    Value current = value;
    for (const Step &step : planRedistribution(source, target, layouts.getMesh())) {
      Value &version = versions[{value, layouts.print(step.target)}];
      if (!version)
        version = build(step, current, user);
      current = version;
    }
    return current;
  }

  Value remake(Value value, const Layout &layout, Operation *user) {
    Value &version = versions[{value, layouts.print(layout)}];
    if (!version) {
      version = OpBuilder(user).clone(*value.getDefiningOp())->getResult(0);
      layouts.setSharding(version.getDefiningOp(), {layout});
    }
    return version;
  }

  /// A reduction is charged to the op that left the value partial, other steps to their user.
  Value build(const Step &step, Value input, Operation *user) {
    bool reduces = step.kind == StepKind::AllReduce || step.kind == StepKind::ReduceScatter;
    Operation *cause = reduces ? getOrigin(input) : user;
    std::string name = cause->getName().getStringRef().str(), reason;
    const Mesh &mesh = layouts.getMesh();
    if (reduces)
      reason = name + " leaves " + step.source.str(mesh);
    else if (dist::communicates(step.kind))
      reason = (isa<dist::ConstrainOp>(cause) ? "a gradient or constraint" : name) + " needs " +
               step.source.str(mesh) + " as " + step.target.str(mesh);
    TensorBuilder builder(cause->getLoc(), user);
    return dist::createStep(builder, step.kind, input, layouts.getAttr(step.source, step.target),
                            reason);
  }

  dist::Layouts &layouts;
  DenseMap<std::pair<Value, StringAttr>, Value> versions;
};

struct Reshard : impl::ReshardPassBase<Reshard> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(requirePrimitives(module)))
      return signalPassFailure();
    dist::Layouts layouts(module);
    for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
      if (failed(Resharding(layouts).run(entry)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace autopar
