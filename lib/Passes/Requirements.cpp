// What a pass needs the passes before it to have done.

#include "autopar/Dialect/Sweep.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

LogicalResult requirePrimitives(ModuleOp module) {
  if (!module.getOps<dist::ProgramOp>().empty())
    return emitError(module.getLoc(), "the program is already partitioned");
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
    for (Operation *op : dist::getLeafOps(*entry.getBody())) {
      if (isa<CompositeOp>(op))
        return op->emitOpError("is composite; run --ap-decompose first");
      if (!isa<ShardableOp, dist::RedistributionOp, dist::ReinterpretOp>(op))
        return op->emitOpError("has no sharding rule");
    }
  return success();
}

LogicalResult requireLayouts(ModuleOp module) {
  if (failed(requirePrimitives(module)))
    return failure();
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
    if (!global->hasAttr(dist::layoutName) && global.getKind() != ap::GlobalKind::Counter &&
        global.getKind() != ap::GlobalKind::Argument)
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
      all.push_back(layouts.resolve(constraint.getLayoutAttr()));
    if (auto global = dyn_cast<ap::GlobalOp>(op); global && layouts.get(global))
      all.push_back(*layouts.get(global));
    if (llvm::none_of(all, namesStages) && !isa<dist::TaskOp>(op))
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
    for (Operation *op : dist::getLeafOps(*entry.getBody())) {
      std::optional<Sharding> sharding = layouts.getSharding(op);
      if (!sharding || isa<dist::ConstrainOp>(op))
        return op->emitOpError("is not resharded; run --ap-complete and --ap-reshard first");
      for (auto [operand, taken] : llvm::zip(op->getOperands(), *sharding))
        if (const Layout &given = *layouts.getGiven(operand); !provides(given, taken, mesh))
          return op->emitOpError() << "takes " << taken.str(mesh) << ", but is given "
                                   << given.str(mesh) << "; run --ap-reshard first";
      if (ap::GlobalOp global = ap::getAccessedGlobal(symbols, op);
          global && (isa<ap::ReadOp>(op) ? !provides(*layouts.get(global), sharding->front(), mesh)
                                         : *layouts.get(global) != sharding->front()))
        return op->emitOpError() << "has the layout " << sharding->front().str(mesh)
                                 << ", but its global has " << layouts.get(global)->str(mesh);
    }
  return success();
}

LogicalResult requireOutlined(ModuleOp module) {
  dist::Layouts layouts(module);
  Axes time = dist::getTimeAxes(layouts.getMesh());
  auto crossesTime = [&](Operation *op) {
    auto step = dyn_cast<dist::RedistributionOp>(op);
    return step && dist::communicates(step.getStepKind()) && overlap(layouts.getAxes(step), time);
  };
  auto isMisplaced = [&](Operation *op) {
    auto loop = op->getParentOfType<dist::LoopOp>();
    // A loop's accumulations are all that leaves it, and are not known inside it.
    for (Operation *producer : llvm::map_range(op->getOperands(), dist::getProducer))
      if (auto source = producer->getParentOfType<dist::LoopOp>();
          source && (source == loop) == layouts.isAccumulation(producer))
        return true;
    if (loop)
      return time.empty() || op->getNumResults() == 0 || isa<ap::ReadOp>(op) ||
             (!layouts.isAccumulation(op) && (op->use_empty() || crossesTime(op)));
    return !time.empty() && (crossesTime(op) || llvm::any_of(op->getResults(), [&](Value result) {
                               return dist::uses(*layouts.getGiven(result), time);
                             }));
  };
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
    for (Operation *op : dist::getLeafOps(*entry.getBody()))
      if (isMisplaced(op))
        return op->emitOpError(
            "is not in the right loop over micro-batches; run --ap-outline first");
  return success();
}

LogicalResult requireScheduled(ModuleOp module) {
  int64_t stages = getGroupSize(dist::getPipelineAxes(dist::Layouts(module).getMesh()));
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>()) {
    auto tasks = llvm::filter_to_vector(dist::getLeafOps(*entry.getBody()),
                                        [](Operation *op) { return dist::getTask(op); });
    for (StringRef name : {dist::sweepScheduleName, dist::scheduleName}) {
      auto lists = entry->getAttrOfType<ArrayAttr>(name);
      if (lists ? std::ssize(lists) != stages : llvm::any_of(tasks, [&](Operation *op) {
            return dist::getScheduleName(op->getParentOfType<dist::LoopOp>()) == name;
          }))
        return entry.emitOpError("needs a schedule for each stage; run --ap-schedule first");
    }
    DenseSet<Operation *> links(llvm::from_range, dist::getLinks(entry));
    for (Operation *op : tasks)
      for (Value operand : op->getOperands())
        if (auto to = dist::getTask(op), from = dist::getTask(dist::getProducer(operand));
            from && (links.contains(op) ? from->kind == TaskKind::Weights
                                        : to->chunk != from->chunk || to->kind < from->kind))
          return op->emitOpError("takes a value that its task cannot have");
  }
  return success();
}

} // namespace autopar
