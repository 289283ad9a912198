#include "Replicas.h"
#include "autopar/Dialect/Location.h"

namespace autopar {

#define GEN_PASS_DEF_GRADIENTMERGEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

LogicalResult merge(ModuleOp module, const proto::Strategy &strategy) {
  if (failed(requireLayouts(module)))
    return failure();
  ap::EntryOp train = ap::findEntry(module, ap::trainEntry);
  if (!train || train.getOps<ap::GradientOp>().empty())
    return emitError(module.getLoc(), "@train has no gradients; run --ap-backward first");
  const proto::GradientMerge &options = strategy.gradient_merge();
  int64_t steps = std::max<int64_t>(options.k_steps(), 1);

  SymbolTable symbols(module);
  dist::Layouts layouts(module);
  ap::EntryOp update = ap::addEntry(module, ap::updateEntry);
  for (ap::GradientOp op : llvm::to_vector(train.getOps<ap::GradientOp>())) {
    ap::GlobalOp parameter = ap::getAccessedGlobal(symbols, op);
    Replicas replicas(layouts, *layouts.get(parameter, dist::gradientLayoutName));
    Layout stacked = replicas.getStackedLayout();

    TensorBuilder builder(op.getLoc(), op);
    Tensor terms = replicas.stackTerms(Tensor(builder, op.getValue()).widened());
    ap::GlobalOp sums =
        addState(symbols, layouts, parameter, "gradient_sum", terms.type(), &stacked);
    // A whole gradient is added at once, to free it. A shard waits, so that it can travel
    // meanwhile.
    if (strategy.sharding().stage() >= 2)
      builder.setInsertionPointToEnd(train.getBody());
    ap::WriteOp::create(builder, sums.getSymName(), ap::read(builder, sums) + terms);

    builder.setInsertionPointToEnd(update.getBody());
    Tensor merged = ap::read(builder, sums) / static_cast<double>(options.avg() ? steps : 1);
    ap::GradientOp::create(builder, op.getGlobal(), merged.sum(0));
    ap::WriteOp::create(builder, sums.getSymName(), merged.filled(0));
    op.erase();
  }

  auto builder = TensorBuilder::atBlockEnd(inPhase(train.getLoc(), Phase::Update), train.getBody());
  ap::ThenOp::create(builder, ap::updateEntry,
                     isMultiple(countRuns(builder, symbols, "ap.calls"), steps),
                     1 / static_cast<double>(steps));
  return success();
}

struct GradientMerge : impl::GradientMergePassBase<GradientMerge> {
  void runOnOperation() override {
    auto isWanted = [](const proto::Strategy &strategy) {
      return strategy.gradient_merge().k_steps() > 1 || strategy.communication().has_dgc();
    };
    if (failed(applyStrategy(getOperation(), isWanted,
                             [&](auto &strategy) { return merge(getOperation(), strategy); })))
      signalPassFailure();
  }
};

} // namespace
} // namespace autopar
