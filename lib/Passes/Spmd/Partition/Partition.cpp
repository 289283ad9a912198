#include "Program.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_PARTITIONPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

LogicalResult verifyScheduled(ModuleOp module, const Mesh &mesh) {
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>()) {
    auto lists = entry->getAttrOfType<ArrayAttr>(dist::scheduleName);
    if ((lists ||
         llvm::any_of(*entry.getBody(), [](Operation &op) { return dist::getTask(&op); })) &&
        (!lists || std::ssize(lists) != getGroupSize(dist::getPipelineAxes(mesh))))
      return entry.emitOpError("needs a schedule for each stage; run --ap-schedule first");
    DenseSet<Operation *> links(llvm::from_range, dist::getLinks(entry));
    for (Operation &op : *entry.getBody())
      for (Value operand : op.getOperands())
        if (auto to = dist::getTask(&op), from = dist::getTask(operand.getDefiningOp());
            to && from &&
            (links.contains(&op) ? from->kind == TaskKind::Weights
                                 : to->chunk != from->chunk || to->kind < from->kind))
          return op.emitOpError("takes a value that its task cannot have");
  }
  return success();
}

struct Partition : impl::PartitionPassBase<Partition> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    dist::Layouts layouts(module);
    std::optional<proto::Strategy> strategy = getStrategy(module);
    if (!strategy || failed(requireResharded(module)) || failed(requireOutlined(module)) ||
        failed(verifyScheduled(module, layouts.getMesh())))
      return signalPassFailure();

    auto serial = llvm::filter_to_vector(llvm::make_pointer_range(*module.getBody()),
                                         llvm::IsaPred<ap::GlobalOp, ap::EntryOp>);
    Classes classes(module, layouts);
    for (const Classes::Class &own : classes.get())
      buildProgram(module, serial, layouts, classes, own, strategy->target() == "cuda");
    for (Operation *op : serial)
      op->erase();
    simplify(module);
  }
};

} // namespace
} // namespace autopar
