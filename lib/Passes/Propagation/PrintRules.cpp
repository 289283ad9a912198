#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_PRINTRULESPASS
#include "autopar/Passes/Passes.h.inc"

namespace {
struct PrintRules : impl::PrintRulesPassBase<PrintRules> {
  void runOnOperation() override {
    getOperation().walk([](ShardableOp op) {
      if (isa<ap::EntryOp>(op->getParentOp()))
        emitRemark(op.getLoc(), op.getShardingRule().str());
    });
    markAllAnalysesPreserved();
  }
};
} // namespace

} // namespace autopar
