// What a pass needs the passes before it to have done.

#include "autopar/Passes/Passes.h"

namespace autopar {

LogicalResult requirePrimitives(ModuleOp module) {
  if (!module.getOps<dist::ProgramOp>().empty())
    return emitError(module.getLoc(), "the program is already partitioned");
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
    for (Operation &op : *entry.getBody()) {
      if (isa<CompositeOp>(op))
        return op.emitOpError("is composite; run --ap-decompose first");
      if (!isa<ShardableOp, dist::RedistributionOp, dist::ReinterpretOp>(op))
        return op.emitOpError("has no sharding rule");
    }
  return success();
}

LogicalResult requireLayouts(ModuleOp module) {
  if (failed(requirePrimitives(module)))
    return failure();
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
    if (!global->hasAttr(dist::layoutName) && global.getKind() != ap::GlobalKind::Counter)
      return global.emitOpError("has no layout; run --ap-complete first");
  return success();
}

LogicalResult requireNoStages(ModuleOp module) {
  dist::Layouts layouts(module);
  Axes pipeline = dist::getPipelineAxes(layouts.getMesh());
  auto namesStages = [&](const Layout &layout) {
    return !layout.stages.empty() || dist::uses(layout, pipeline);
  };
  WalkResult result = module.walk([&](Operation *op) -> WalkResult {
    Sharding all = layouts.getSharding(op).value_or(Sharding());
    if (auto constraint = dyn_cast<dist::ConstrainOp>(op))
      all.push_back(layouts.parse(constraint.getLayoutAttr()));
    if (auto global = dyn_cast<ap::GlobalOp>(op); global && layouts.get(global))
      all.push_back(*layouts.get(global));
    if (llvm::none_of(all, namesStages) && !dist::getTask(op))
      return success();
    return op->emitOpError("has a layout on the pipeline axis, which only --ap-place may give; "
                           "'pipeline.cuts' says where the stages start");
  });
  return failure(result.wasInterrupted());
}

/// Whether a value can be taken as it is given: alike, on some of the stages that hold it.
static bool provides(const Layout &given, const Layout &taken, const Mesh &mesh) {
  if (given.stages == taken.stages || overlap(given.partial, dist::getPipelineAxes(mesh)))
    return given == taken;
  return !taken.stages.empty() &&
         llvm::all_of(taken.stages, [&](int stage) { return given.isOnStage(stage); }) &&
         given == Layout{taken.dims, taken.partial, taken.reduction, given.stages};
}

LogicalResult requireResharded(ModuleOp module) {
  if (failed(requireLayouts(module)))
    return failure();
  dist::Layouts layouts(module);
  const Mesh &mesh = layouts.getMesh();
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
    if (!layouts.get(global))
      return global.emitOpError("has no layout; run --ap-complete first");

  SymbolTable symbols(module);
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
    for (Operation &op : *entry.getBody()) {
      std::optional<Sharding> sharding = layouts.getSharding(&op);
      if (!sharding || isa<dist::ConstrainOp>(op))
        return op.emitOpError("is not resharded; run --ap-complete and --ap-reshard first");
      for (auto [operand, taken] : llvm::zip(op.getOperands(), *sharding))
        if (const Layout &given = *layouts.getGiven(operand); !provides(given, taken, mesh))
          return op.emitOpError() << "takes " << taken.str(mesh) << ", but is given "
                                  << given.str(mesh) << "; run --ap-reshard first";
      if (ap::GlobalOp global = ap::getAccessedGlobal(symbols, &op);
          global && (isa<ap::ReadOp>(op) ? !provides(*layouts.get(global), sharding->front(), mesh)
                                         : *layouts.get(global) != sharding->front()))
        return op.emitOpError() << "has the layout " << sharding->front().str(mesh)
                                << ", but its global has " << layouts.get(global)->str(mesh);
    }
  return success();
}

/// Equal for the ops of one loop. A pipeline's tasks are one loop.
static std::optional<int64_t> getWholeLoop(Operation *op) {
  return dist::getTask(op) ? -1 : dist::getNumber(op, dist::loopName);
}

LogicalResult requireOutlined(ModuleOp module) {
  dist::Layouts layouts(module);
  Axes time = dist::getTimeAxes(layouts.getMesh());
  auto crossesTime = [&](Operation &op) {
    auto step = dyn_cast<dist::RedistributionOp>(op);
    return step && dist::communicates(step.getStepKind()) && overlap(layouts.getAxes(step), time);
  };
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>()) {
    // The first op of each op's stretch of one loop.
    DenseMap<Operation *, Operation *> starts;
    for (Operation &op : *entry.getBody()) {
      std::optional<int64_t> loop = getWholeLoop(&op);
      Operation *previous = op.getPrevNode();
      if (loop)
        starts[&op] = previous && getWholeLoop(previous) == loop ? starts.lookup(previous) : &op;
      bool isMisplaced = llvm::any_of(op.getOperands(), [&](Value operand) {
        Operation *producer = operand.getDefiningOp(), *start = starts.lookup(producer);
        return start && (start == starts.lookup(&op)) == layouts.isAccumulation(producer);
      });
      if (loop)
        isMisplaced |= time.empty() || op.getNumResults() == 0 || isa<ap::ReadOp>(op) ||
                       (!layouts.isAccumulation(&op) && (op.use_empty() || crossesTime(op)));
      else if (crossesTime(op))
        isMisplaced = true;
      else
        isMisplaced |= !time.empty() && llvm::any_of(op.getResults(), [&](Value result) {
          return dist::uses(*layouts.getGiven(result), time);
        });
      if (isMisplaced)
        return op.emitOpError(
            "is not in the right loop over micro-batches; run --ap-outline first");
    }
  }
  return success();
}

} // namespace autopar
