#include "Program.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_PARTITIONPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

struct Partition : impl::PartitionPassBase<Partition> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &) override {
    dist::Layouts layouts(module);
    if (failed(requireResharded(module)) || failed(requireOutlined(module)) ||
        failed(requireScheduled(module)))
      return failure();

    auto serial = llvm::filter_to_vector(llvm::make_pointer_range(*module.getBody()),
                                         llvm::IsaPred<ap::GlobalOp, ap::EntryOp>);
    Classes classes(module, layouts);
    for (const Classes::Class &own : classes.get())
      buildProgram(module, serial, layouts, classes, own);
    for (Operation *op : serial)
      op->erase();
    simplify(module);
    return success();
  }
};

} // namespace
} // namespace autopar
