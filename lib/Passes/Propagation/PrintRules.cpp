#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_PRINTRULESPASS
#include "autopar/Passes/Passes.h.inc"

namespace {
struct PrintRules : impl::PrintRulesPassBase<PrintRules> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &) override {
    module.walk([](ShardableOp op) {
      if (isa<ap::EntryOp>(op->getParentOp()))
        emitRemark(op.getLoc(), op.getShardingRule().str());
    });
    markAllAnalysesPreserved();
    return success();
  }
};
} // namespace

} // namespace autopar
