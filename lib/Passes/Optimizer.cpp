#include "autopar/Dialect/Location.h"
#include "autopar/Passes/Passes.h"
#include "llvm/ADT/MapVector.h"

namespace autopar {

#define GEN_PASS_DEF_OPTIMIZERPASS
#include "autopar/Passes/Passes.h.inc"

using ap::GlobalKind;
using ap::GlobalOp;

namespace {

/// Writes one optimizer step at the end of an entry. Factors that are the same for all parameters
/// are computed once, in f64.
class Update {
public:
  Update(ModuleOp module, ap::EntryOp entry, const proto::Optimizer &options)
      : options(options), symbols(module), layouts(module),
        builder(TensorBuilder::atBlockEnd(inPhase(entry.getLoc(), Phase::Update), entry.getBody())),
        scalarType(RankedTensorType::get({}, builder.getF64Type())) {
    for (ap::GradientOp op : llvm::make_early_inc_range(entry.getOps<ap::GradientOp>()))
      take(op);
  }

  void run() {
    GlobalOp rate =
        ap::addGlobal(symbols, builder.getLoc(), GlobalKind::Argument, "ap.lr", scalarType);
    rate.setNamesAttr(builder.getStrArrayAttr({"lr"}));
    rate.setDefaultValueAttr(builder.getF64FloatAttr(options.lr()));
    lr = ap::read(builder, rate);
    Tensor clip = options.has_clip_norm() ? getClipFactor() : Tensor();
    bool isSgd = options.type() == "sgd";
    if (!isSgd)
      prepareAdam();

    for (auto [parameter, value] : gradients) {
      builder.setLoc(inPhase(parameter.getLoc(), Phase::Update));
      Tensor w = ap::read(builder, parameter).widened(), g = Tensor(builder, value).widened();
      if (clip)
        g = g * spread(clip, g);
      if (options.type() == "adamw")
        w = options.weight_decay() == 0 ? w : w * spread(decay, w);
      else if (options.weight_decay() != 0)
        g = g + w * options.weight_decay();
      w = w - (isSgd ? getSgdStep(parameter, g) : getAdamStep(parameter, g));
      ap::WriteOp::create(builder, parameter.getSymName(), w.to(elementOf(value)));
      parameter.setTrained(true);
    }
  }

private:
  /// A gradient is reduced where it stands, so that no partial sum reaches the update.
  void take(ap::GradientOp op) {
    auto parameter = symbols.lookup<GlobalOp>(op.getGlobal());
    Value gradient = op.getValue();
    if (const Layout *layout = layouts.get(parameter)) {
      TensorBuilder here(op.getLoc(), op);
      gradient = dist::ConstrainOp::create(here, gradient, layouts.print(*layout), nullptr);
    }
    gradients.emplace_back(parameter, gradient);
    op.erase();
  }

  static Tensor spread(const Tensor &scalar, const Tensor &like) {
    return scalar.to(like.element()).broadcast(like.shape(), {});
  }

  /// Replaces a tensor of state by what `next` makes of it, and returns that.
  Tensor advance(GlobalOp global, function_ref<Tensor(const Tensor &)> next) {
    Tensor value = next(ap::read(builder, global));
    ap::WriteOp::create(builder, global.getSymName(), value);
    return value;
  }

  GlobalOp addState(GlobalOp parameter, StringRef suffix, const Tensor &like) {
    GlobalOp state = ap::addGlobal(symbols, parameter.getLoc(), GlobalKind::Optimizer,
                                   (parameter.getSymName() + "." + suffix).str(), like.type());
    if (const Layout *layout = layouts.get(parameter))
      layouts.set(state, *layout);
    return state;
  }

  Tensor getClipFactor() {
    // Sums of one type add before they convert, so that they stay partial until the end.
    llvm::MapVector<Type, Tensor> totals;
    for (Value gradient : llvm::make_second_range(gradients)) {
      Tensor g = Tensor(builder, gradient).widened();
      Tensor squares = (g * g).reduceAll(Combiner::Sum);
      Tensor &total = totals[g.element()];
      total = total ? total + squares : squares;
    }
    Tensor norm = Tensor::splat(builder, scalarType, 0);
    for (const Tensor &total : llvm::make_second_range(totals))
      norm = norm + total.to(norm.element());
    norm = norm.map<ap::SqrtOp>();
    ap::OutputOp::create(builder, "grad_norm", norm);
    Tensor factor = options.clip_norm() / (norm + 1e-6);
    return factor.make<ap::MinOp>(Value(factor), Value(factor.filled(1)));
  }

  Tensor getSgdStep(GlobalOp parameter, Tensor g) {
    if (options.momentum() != 0)
      g = advance(addState(parameter, "momentum", g),
                  [&](const Tensor &velocity) { return velocity * options.momentum() + g; });
    return g * spread(lr, g);
  }

  void prepareAdam() {
    GlobalOp counter = ap::addGlobal(symbols, builder.getLoc(), GlobalKind::Counter, "ap.updates",
                                     scalarType.clone(builder.getI64Type()));
    Tensor count = advance(counter, [](const Tensor &before) { return before + 1; });
    count = count.to(lr.element());
    auto getCorrection = [&](double beta) {
      return 1 - count.make<ap::PowOp>(Value(count.filled(beta)), Value(count));
    };
    stepSize = lr / getCorrection(options.beta1());
    spreadCorrection = getCorrection(options.beta2()).map<ap::RsqrtOp>();
    decay = 1 - lr * options.weight_decay();
  }

  Tensor getAdamStep(GlobalOp parameter, const Tensor &g) {
    Tensor mean = advance(addState(parameter, "exp_avg", g),
                          [&](const Tensor &m) { return m + (g - m) * (1 - options.beta1()); });
    Tensor square = advance(addState(parameter, "exp_avg_sq", g), [&](const Tensor &v) {
      Tensor kept = v * options.beta2();
      return kept + g * g * (1 - options.beta2());
    });
    Tensor deviation = square.map<ap::SqrtOp>();
    Tensor direction = mean / (deviation * spread(spreadCorrection, g) + options.eps());
    return direction * spread(stepSize, g);
  }

  const proto::Optimizer &options;
  SymbolTable symbols;
  dist::Layouts layouts;
  TensorBuilder builder;
  RankedTensorType scalarType;
  SmallVector<std::pair<GlobalOp, Value>> gradients;
  Tensor lr, stepSize, spreadCorrection, decay;
};

LogicalResult optimize(ModuleOp module, ap::EntryOp train) {
  std::optional<proto::Strategy> strategy = getStrategy(module);
  if (!strategy)
    return failure();
  if (!strategy->has_optimizer())
    return emitError(module.getLoc(), "the strategy has no optimizer");
  if (train.getOps<ap::GradientOp>().empty())
    return train.emitOpError("has no gradients; run --ap-backward first");

  DenseSet<StringRef> updated;
  for (ap::GradientOp gradient : train.getOps<ap::GradientOp>())
    if (!updated.insert(gradient.getGlobal()).second)
      return gradient.emitOpError("is the parameter's second");
  for (ap::WriteOp write : train.getOps<ap::WriteOp>())
    if (updated.contains(write.getGlobal()))
      return write.emitError() << "the model writes the parameter '" << write.getGlobal()
                               << "', which the optimizer updates; make it a buffer";
  for (ap::OutputOp output : train.getOps<ap::OutputOp>())
    if (output.getLabel() == "grad_norm" && strategy->optimizer().has_clip_norm())
      return output.emitError("the output 'grad_norm' is the optimizer's; rename the model's");
  for (GlobalOp global : module.getOps<GlobalOp>())
    if (!global.isState() && llvm::is_contained(global.getUserNames(), "lr"))
      return global.emitError("the input 'lr' is the optimizer's; rename the model's");

  Update(module, train, strategy->optimizer()).run();
  ap::eraseDeadOps(*train.getBody());
  return success();
}

struct Optimizer : impl::OptimizerPassBase<Optimizer> {
  void runOnOperation() override {
    ap::EntryOp train = ap::findEntry(getOperation(), ap::trainEntry);
    if (train && failed(optimize(getOperation(), train)))
      signalPassFailure();
  }
};

} // namespace
} // namespace autopar
