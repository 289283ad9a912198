#include "Passes/Training/Optimizer/State.h"
#include "Replicas.h"

namespace autopar {

#define GEN_PASS_DEF_LOCALSGDPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

constexpr llvm::StringLiteral averageEntry = "average";

using Globals = DenseSet<ap::GlobalOp>;

/// Evaluation is of the model that the trainer gives out: the mean of the replicas' states, or of
/// integers and booleans, the first replica's.
void evaluateMean(ap::EntryOp evaluate, const Globals &drifting, const SymbolTable &symbols,
                  dist::Layouts &layouts) {
  for (ap::ReadOp read : llvm::to_vector(evaluate.getOps<ap::ReadOp>())) {
    ap::GlobalOp global = ap::getAccessedGlobal(symbols, read);
    if (!drifting.contains(global))
      continue;
    TensorBuilder builder(read, read);
    const Layout &layout = *layouts.get(global);
    Replicas replicas(layouts, layout);
    Tensor own = ap::read(builder, global);
    Tensor mean = own.element().isFloat()
                      ? replicas.average(own)
                      : replicas.stackCopies(own).slice(0, 0, 1).reshape(own.shape());
    read.replaceAllUsesWith(Value(layouts.constrain(mean, layout).to(elementOf(read))));
    read.erase();
  }
}

/// An output must be the same on all ranks. One that a replica computes from its own weights, such
/// as a loss with a penalty, becomes the replicas' mean.
void averageOutputs(ap::EntryOp train, const Globals &drifting, const SymbolTable &symbols,
                    dist::Layouts &layouts) {
  Axes replicas = dist::getReplicaAxes(layouts.getMesh());
  DenseSet<Value> differing;
  for (Operation &op : *train.getBody()) {
    bool differs = drifting.contains(ap::getAccessedGlobal(symbols, &op)) ||
                   llvm::any_of(op.getOperands(), [&](Value x) { return differing.contains(x); });
    bool isShared =
        llvm::any_of(layouts.getSharding(&op).value_or(Sharding()),
                     [&](const Layout &x) { return overlap(x.getSplitAxes(), replicas); });
    if (differs && !isShared)
      differing.insert_range(op.getResults());
    auto output = dyn_cast<ap::OutputOp>(op);
    if (!output || !differs || !elementOf(output.getValue()).isFloat())
      continue;
    TensorBuilder builder(inPhase(&op, Phase::Update), &op);
    Tensor own(builder, output.getValue());
    output.getValueMutable().assign(
        Replicas(layouts, Layout::replicated(own.shape())).average(own).to(own.element()));
  }
}

LogicalResult updateAlone(ModuleOp module, const proto::Strategy &strategy) {
  const proto::LocalSgd &options = strategy.communication().local_sgd();
  dist::Layouts layouts(module);
  if (failed(requireFullReplicas(module, layouts, "local_sgd")))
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
  Site site = inPhase(module, Phase::Update);
  auto averaging = TensorBuilder::atBlockEnd(site, ap::addEntry(module, averageEntry).getBody());
  SmallVector<std::pair<ap::GlobalOp, Tensor>> means;
  Globals drifting;
  for (ap::GradientOp op : gradients) {
    ap::GlobalOp parameter = ap::getAccessedGlobal(symbols, op);
    Replicas replicas(layouts, *layouts.get(parameter));
    auto count = static_cast<double>(replicas.getCount());
    TensorBuilder builder(op, op);
    op.getValueMutable().assign(
        replicas.takeOwnPartialSum(Tensor(builder, op.getValue()).widened()) * count);

    ap::GlobalOp master = getMaster(symbols, layouts, parameter, strategy.optimizer());
    Tensor mean = replicas.average(refine(ap::read(averaging, parameter), master));
    if (master)
      means.emplace_back(master, mean);
    means.emplace_back(parameter, mean);
    drifting.insert(parameter);
  }
  // No mean is used before all are computed, so that they can share buckets.
  for (auto [global, mean] : means)
    ap::WriteOp::create(averaging, global.getSymName(), mean.to(global.getType().getElementType()));

  if (ap::EntryOp train = ap::findEntry(module, ap::trainEntry)) {
    // What the model writes, such as a moving average of the weights, may drift with them.
    for (ap::WriteOp write : findModelWrites(train, symbols))
      if (ap::GlobalOp global = ap::getAccessedGlobal(symbols, write);
          !dist::uses(*layouts.get(global), dist::getReplicaAxes(layouts.getMesh())))
        drifting.insert(global);
    pinRecomputedSums(train, layouts);
    averageOutputs(train, drifting, symbols, layouts);
  }
  if (ap::EntryOp evaluate = ap::findEntry(module, ap::evaluateEntry))
    evaluateMean(evaluate, drifting, symbols, layouts);

  auto builder = TensorBuilder::atBlockEnd(site, gradients.front()->getBlock());
  Tensor since =
      countRuns(builder, symbols, "ap.local_updates") - static_cast<double>(options.begin_step());
  Tensor isEarly = since.is(Predicate::Le, 0);
  ap::ThenOp::create(builder, averageEntry, isEarly | isMultiple(since, options.k_steps()),
                     1 / static_cast<double>(options.k_steps()));
  return success();
}

struct LocalSgd : impl::LocalSgdPassBase<LocalSgd> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    return strategy.communication().has_local_sgd() ? updateAlone(module, strategy) : success();
  }
};

} // namespace
} // namespace autopar
