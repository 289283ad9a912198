#include "Passes/Training/Optimizer/State.h"
#include "Replicas.h"

namespace autopar {

#define GEN_PASS_DEF_GRADIENTMERGEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

constexpr llvm::StringLiteral updateArgument = "update_now";

/// An overflow discards all calls of a merge, and with them what the model wrote in any of them.
void keepSnapshots(ap::EntryOp train, const Tensor &isFirstCall, SymbolTable &symbols,
                   dist::Layouts &layouts) {
  TensorBuilder &builder = isFirstCall.getBuilder();
  for (ap::WriteOp write : findModelWrites(train, symbols)) {
    ap::GlobalOp global = ap::getAccessedGlobal(symbols, write);
    Tensor start = ap::read(builder, global);
    ap::GlobalOp snapshot =
        addCopy(symbols, layouts, global, Slot::BeforeMerge, start.element(), layouts.get(global));
    Tensor kept = ap::read(builder, snapshot);
    ap::WriteOp::create(builder, snapshot.getSymName(),
                        select(isFirstCall.broadcast(start.shape(), {}), start, kept));
  }
}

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

    TensorBuilder builder(op, op);
    Tensor partialSums = replicas.stackPartialSums(Tensor(builder, op.getValue()).widened());
    ap::GlobalOp sums =
        addState(symbols, layouts, parameter, Slot::GradientSum, partialSums.type(), &stacked);
    // A full gradient is added at once, to free it. A shard waits, so it can travel meanwhile.
    if (strategy.sharding().stage() >= 2)
      builder.setInsertionPointToEnd(train.getBody());
    ap::WriteOp::create(builder, sums.getSymName(), ap::read(builder, sums) + partialSums);

    builder.setInsertionPointToEnd(update.getBody());
    Tensor merged = ap::read(builder, sums) / static_cast<double>(options.avg() ? steps : 1);
    ap::GradientOp::create(builder, op.getGlobal(), merged.sum(0));
    ap::WriteOp::create(builder, sums.getSymName(), merged.filled(0));
    op.erase();
  }

  auto builder = TensorBuilder::atBlockEnd(inPhase(train, Phase::Update), train.getBody());
  ap::GlobalOp counter = ap::addGlobal(symbols, builder.getSite(), ap::GlobalKind::Counter,
                                       "ap.calls", RankedTensorType::get({}, builder.getI64Type()));
  Tensor before = ap::read(builder, counter), calls = before + 1;
  // A call that is told to update counts as the last of its accumulation. DGC has its own count.
  if (!strategy.communication().has_dgc()) {
    Tensor isTold = ap::read(builder, getArgument(symbols, builder.getSite(), updateArgument, 0));
    Tensor done = before.map<ap::RemOp>(before.filled(static_cast<double>(steps)));
    calls = select(isTold.is(Predicate::Ne, 0), before - done + static_cast<double>(steps), calls);
  }
  ap::WriteOp::create(builder, counter.getSymName(), calls);
  if (strategy.amp().has_init_loss_scaling())
    keepSnapshots(train, isMultiple(before, steps), symbols, layouts);
  ap::ThenOp::create(builder, ap::updateEntry, isMultiple(calls, steps),
                     1 / static_cast<double>(steps));
  return success();
}

struct GradientMerge : impl::GradientMergePassBase<GradientMerge> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    bool isWanted = strategy.gradient_merge().k_steps() > 1 || strategy.communication().has_dgc();
    return isWanted ? merge(module, strategy) : success();
  }
};

} // namespace
} // namespace autopar
