#include "Replicas.h"
#include "autopar/Dialect/Location.h"

namespace autopar {

#define GEN_PASS_DEF_LOCALSGDPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

constexpr llvm::StringLiteral averageEntry = "average";

LogicalResult updateAlone(ModuleOp module, const proto::LocalSgd &options) {
  dist::Layouts layouts(module);
  if (failed(requireWholeReplicas(module, layouts, "local_sgd")))
    return failure();
  if (dist::getReplicaAxes(layouts.getMesh()).empty()) {
    emitWarning(module.getLoc(), "communication.local_sgd has no effect: there is one replica");
    return success();
  }
  SmallVector<ap::GradientOp> gradients;
  module.walk([&](ap::GradientOp op) { gradients.push_back(op); });
  if (gradients.empty())
    return emitError(module.getLoc(), "the program has no gradients; run --ap-backward first");

  SymbolTable symbols(module);
  Location location = inPhase(module.getLoc(), Phase::Update);
  auto averaging =
      TensorBuilder::atBlockEnd(location, ap::addEntry(module, averageEntry).getBody());
  SmallVector<std::pair<ap::GlobalOp, Tensor>> means;
  for (ap::GradientOp op : gradients) {
    ap::GlobalOp parameter = ap::getAccessedGlobal(symbols, op);
    Replicas replicas(layouts, *layouts.get(parameter));
    auto count = static_cast<double>(replicas.getCount());
    TensorBuilder builder(op.getLoc(), op);
    op.getValueMutable().assign(replicas.takeOwnTerm(Tensor(builder, op.getValue()).widened()) *
                                count);

    Tensor own = ap::read(averaging, parameter).widened();
    means.emplace_back(parameter, (replicas.stackCopies(own) / count).sum(0));
  }
  // No mean is used before all are computed, so that they can share buckets.
  for (auto [parameter, mean] : means)
    ap::WriteOp::create(averaging, parameter.getSymName(),
                        mean.to(parameter.getType().getElementType()));

  auto builder = TensorBuilder::atBlockEnd(location, gradients.front()->getBlock());
  Tensor since =
      countRuns(builder, symbols, "ap.local_updates") - static_cast<double>(options.begin_step());
  Tensor isEarly = since.is(Predicate::Le, 0);
  ap::ThenOp::create(builder, averageEntry, isEarly | isMultiple(since, options.k_steps()),
                     1 / static_cast<double>(options.k_steps()));
  return success();
}

struct LocalSgd : impl::LocalSgdPassBase<LocalSgd> {
  void runOnOperation() override {
    if (failed(applyStrategy(
            getOperation(), [](auto &strategy) { return strategy.communication().has_local_sgd(); },
            [&](auto &strategy) {
              return updateAlone(getOperation(), strategy.communication().local_sgd());
            })))
      signalPassFailure();
  }
};

} // namespace
} // namespace autopar
