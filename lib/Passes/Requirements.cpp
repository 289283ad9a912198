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

static LogicalResult requireOneStage(Operation *op, ArrayRef<Layout> layouts) {
  if (llvm::any_of(layouts, [](const Layout &layout) { return !layout.stages.empty(); }))
    return op->emitOpError("has pipeline stages, which this version does not support");
  return success();
}

LogicalResult requireResharded(ModuleOp module) {
  if (failed(requireLayouts(module)))
    return failure();
  dist::Layouts layouts(module);
  const Mesh &mesh = layouts.getMesh();
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>()) {
    if (!layouts.get(global))
      return global.emitOpError("has no layout; run --ap-complete first");
    if (failed(requireOneStage(global, *layouts.get(global))))
      return failure();
  }

  SymbolTable symbols(module);
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
    for (Operation &op : *entry.getBody()) {
      std::optional<Sharding> sharding = layouts.getSharding(&op);
      if (!sharding || isa<dist::ConstrainOp>(op))
        return op.emitOpError("is not resharded; run --ap-complete and --ap-reshard first");
      for (auto [operand, taken] : llvm::zip(op.getOperands(), *sharding))
        if (const Layout &given = *layouts.getGiven(operand); given != taken)
          return op.emitOpError() << "takes " << taken.str(mesh) << ", but is given "
                                  << given.str(mesh) << "; run --ap-reshard first";
      if (ap::GlobalOp global = ap::getAccessedGlobal(symbols, &op);
          global && *layouts.get(global) != sharding->front())
        return op.emitOpError() << "has the layout " << sharding->front().str(mesh)
                                << ", but its global has " << layouts.get(global)->str(mesh);
      if (failed(requireOneStage(&op, *sharding)))
        return failure();
    }
  return success();
}

} // namespace autopar
