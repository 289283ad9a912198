#include "Groups.h"
#include "State.h"
#include "Update.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_OPTIMIZERPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// The model must leave to the optimizer what is the optimizer's.
LogicalResult verifyModel(ap::EntryOp train, ArrayRef<ap::EntryOp> updating,
                          const proto::Strategy &strategy) {
  for (ap::EntryOp entry : updating) {
    DenseSet<StringRef> updated;
    for (ap::GradientOp gradient : entry.getOps<ap::GradientOp>())
      if (!updated.insert(gradient.getGlobal()).second)
        return gradient.emitOpError("is the parameter's second");
  }
  for (ap::OutputOp output : train.getOps<ap::OutputOp>()) {
    StringRef name = output.getLabel();
    if (name == "grad_norm"
            ? strategy.optimizer().has_clip_norm()
            : (name == "loss_scale" || name == "skipped") && strategy.amp().has_init_loss_scaling())
      return output.emitError() << "the output '" << name
                                << "' is the optimizer's; rename the model's";
  }
  for (ap::GlobalOp global : train->getBlock()->getOps<ap::GlobalOp>())
    if (!global.isState() && llvm::is_contained(global.getUserNames(), "lr"))
      return global.emitError("the input 'lr' is the optimizer's; rename the model's");
  return success();
}

/// Makes a step return its gradients, and write nothing.
LogicalResult returnGradients(ap::EntryOp train, SymbolTable &symbols, const proto::Amp &amp) {
  auto builder = TensorBuilder::atBlockEnd(inPhase(train, Phase::Update), train.getBody());
  LossScale scale(symbols, amp);
  for (ap::GradientOp op : llvm::to_vector(train.getOps<ap::GradientOp>())) {
    Tensor gradient = Tensor(builder, op.getValue()).widened();
    if (scale.isOn())
      gradient = gradient * spread(1 / scale.read(builder), gradient);
    std::string name = ap::getAccessedGlobal(symbols, op).getUserNames().front();
    ap::OutputOp::create(builder, "gradient." + toUtf8(name), gradient);
    op.erase();
  }
  for (ap::WriteOp op : llvm::to_vector(train.getOps<ap::WriteOp>()))
    op.erase();
  ap::eraseDeadOps(*train.getBody());
  return train.verifyRegions();
}

LogicalResult optimize(ModuleOp module, ap::EntryOp train, const proto::Strategy &strategy) {
  if (!strategy.has_optimizer())
    return emitError(module.getLoc(), "the strategy has no optimizer");
  auto updating = llvm::filter_to_vector(module.getOps<ap::EntryOp>(), [](ap::EntryOp entry) {
    return !entry.getOps<ap::GradientOp>().empty();
  });
  if (updating.empty())
    return train.emitOpError("has no gradients; run --ap-backward first");
  if (failed(verifyModel(train, updating, strategy)) ||
      failed(verifyGroups(module, strategy.optimizer())))
    return failure();

  SymbolTable symbols(module);
  if (strategy.optimizer().type() == "gradients")
    return returnGradients(train, symbols, strategy.amp());
  ap::OptimizerOp own = ap::findOptimizer(module);
  if (!own && strategy.optimizer().type() == "program")
    return emitError(module.getLoc(),
                     "optimizer: the type is 'program', but it has no ap.optimizer");
  for (ap::EntryOp entry : updating) {
    Update update(entry, strategy, symbols);
    if (own && failed(chooseParameters(update, own, symbols)))
      return failure();
    update.prepare(findModelWrites(train, symbols));
    if (own)
      applyProgram(update, own, symbols);
    else
      applyFormulas(update, strategy.optimizer());
    ap::eraseDeadOps(*entry.getBody());
  }
  if (own)
    own.erase();
  if (!strategy.optimizer().master_weights() &&
      llvm::none_of(module.getOps<ap::GlobalOp>(), [](ap::GlobalOp global) {
        return global.getTrained() && global.getType().getElementTypeBitWidth() == 16;
      }))
    emitWarning(module.getLoc(),
                "optimizer.master_weights has no effect: no parameter that trains has 16 bits");
  // A step that does not update reports the scale too.
  if (LossScale scale(symbols, strategy.amp()); scale.isOn() && updating.front() != train) {
    auto builder = TensorBuilder::atBlockEnd(inPhase(train, Phase::Update), train.getBody());
    Tensor current = scale.read(builder);
    ap::OutputOp::create(builder, "loss_scale", current);
    ap::OutputOp::create(builder, "skipped", current.filled(0).to(builder.getI1Type()));
  }
  return success();
}

struct Optimizer : impl::OptimizerPassBase<Optimizer> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    ap::EntryOp train = ap::findEntry(module, ap::trainEntry);
    return train ? optimize(module, train, strategy) : success();
  }
};

} // namespace
} // namespace autopar
