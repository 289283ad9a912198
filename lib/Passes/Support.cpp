#include "autopar/Core/Error.h"
#include "autopar/Core/Strategy.h"
#include "autopar/Passes/Passes.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace autopar {

std::optional<proto::Strategy> getStrategy(ModuleOp module) {
  auto text = module->getAttrOfType<StringAttr>(dist::strategyName);
  try {
    return parseStrategy(text ? text.getValue() : "{}", dist::strategyName);
  } catch (const Error &error) {
    emitError(module.getLoc(), error.what());
    return std::nullopt;
  }
}

void simplify(Operation *root) {
  MLIRContext *context = root->getContext();
  RewritePatternSet patterns(context);
  for (RegisteredOperationName name :
       context->getRegisteredOperationsByDialect(ap::ApDialect::getDialectNamespace()))
    name.getCanonicalizationPatterns(patterns, context);
  GreedyRewriteConfig config;
  config.setUseTopDownTraversal().setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);
  // A program is as correct before it converges as after.
  (void)applyPatternsGreedily(root, std::move(patterns), config);

  IRRewriter rewriter(context);
  DominanceInfo dominance(root);
  eliminateCommonSubExpressions(rewriter, dominance, root);
}

LogicalResult requirePrimitives(ModuleOp module) {
  if (!module.getOps<dist::ProgramOp>().empty())
    return emitError(module.getLoc(), "the program is already partitioned");
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
    for (Operation &op : *entry.getBody()) {
      if (isa<CompositeOp>(op))
        return op.emitOpError("is composite; run --ap-decompose first");
      if (!isa<ShardableOp, dist::RedistributionOp>(op))
        return op.emitOpError("has no sharding rule");
    }
  return success();
}

} // namespace autopar
