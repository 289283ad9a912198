#include "Update.h"

#include "../Replicas/Replicas.h"
#include "WeightDecay.h"
#include "autopar/Dialect/Location.h"
#include "llvm/ADT/MapVector.h"

namespace autopar {

using ap::GlobalKind;
using ap::GlobalOp;

static Tensor spread(const Tensor &scalar, const Tensor &like) {
  return scalar.to(like.element()).broadcast(like.shape(), {});
}

static Tensor sumSquares(const Tensor &x) { return (x * x).reduceAll(Combiner::Sum); }

Update::Update(ap::EntryOp entry, const proto::Strategy &strategy, SymbolTable &symbols,
               OptimizerState &state)
    : strategy(strategy), options(strategy.optimizer()), symbols(symbols), state(state),
      layouts(entry),
      builder(TensorBuilder::atBlockEnd(inPhase(entry.getLoc(), Phase::Update), entry.getBody())) {
  for (ap::GradientOp op : llvm::make_early_inc_range(entry.getOps<ap::GradientOp>()))
    take(op);
}

/// A gradient is reduced where it stands, so that no partial sum reaches the update.
void Update::take(ap::GradientOp op) {
  GlobalOp global = ap::getAccessedGlobal(symbols, op);
  TensorBuilder here(op.getLoc(), op);
  Tensor gradient = Tensor(here, op.getValue()).widened();
  if (const Layout *layout = layouts.get(global, dist::updateLayoutName))
    gradient = layouts.constrain(gradient, *layout);
  parameters.push_back({global, {builder, gradient}, op.getIsDirection()});
  global.setTrained(true);
  op.erase();
}

void Update::run() {
  GlobalOp rate = getScalar("ap.lr", GlobalKind::Argument, builder.getF64Type());
  rate.setNamesAttr(builder.getStrArrayAttr({"lr"}));
  rate.setDefaultValueAttr(builder.getF64FloatAttr(options.lr()));
  lr = ap::read(builder, rate);
  unscale();
  if (options.has_clip_norm())
    clip();
  if (options.type() != "sgd")
    prepareAdam();

  // LAMB takes all its norms first, so that their reductions can share a bucket.
  bool isLamb = options.type() == "lamb";
  if (isLamb)
    for (Parameter &parameter : parameters)
      advanceMoments(parameter);
  for (Parameter &parameter : parameters) {
    if (!isLamb)
      advanceMoments(parameter);
    locate(parameter);
    Type stored = parameter.global.getType().getElementType();
    Tensor next = getNewWeight(parameter).to(stored);
    write(parameter.global, parameter.weight.to(stored), next);
  }
}

void Update::locate(const Parameter &parameter) {
  builder.setLoc(inPhase(GlobalOp(parameter.global).getLoc(), Phase::Update));
}

GlobalOp Update::getScalar(StringRef name, GlobalKind kind, Type element) {
  GlobalOp &global = state[name];
  if (!global)
    global =
        ap::addGlobal(symbols, builder.getLoc(), kind, name, RankedTensorType::get({}, element));
  return global;
}

GlobalOp Update::getState(const Parameter &parameter, StringRef suffix) {
  GlobalOp owner = parameter.global;
  GlobalOp &global = state[(owner.getSymName() + "." + suffix).str()];
  if (!global)
    global = addState(symbols, layouts, owner, suffix, parameter.gradient.type(),
                      layouts.get(owner, dist::updateLayoutName));
  return global;
}

Tensor Update::write(GlobalOp global, const Tensor &old, const Tensor &value) {
  Tensor written = isFinite ? select(isFinite.broadcast(old.shape(), {}), value, old) : value;
  ap::WriteOp::create(builder, global.getSymName(), written);
  return written;
}

Tensor Update::sumOverGradients(function_ref<Tensor(const Tensor &)> term) {
  // Sums of one type add before they convert, so that they stay partial until the end.
  llvm::MapVector<Type, Tensor> totals;
  for (const Parameter &parameter : parameters) {
    Tensor part = term(parameter.gradient).reduceAll(Combiner::Sum);
    Tensor &total = totals[part.element()];
    total = total ? total + part : part;
  }
  Tensor sum = lr.filled(0);
  for (const Tensor &total : llvm::make_second_range(totals))
    sum = sum + total.to(sum.element());
  return sum;
}

void Update::unscale() {
  LossScale scale(symbols, strategy.amp());
  if (!scale.isOn())
    return;
  // Zero times an infinity is NaN, and every sum, also over ranks, keeps a NaN.
  Tensor poison = sumOverGradients([](const Tensor &g) { return g * 0; });
  if (strategy.communication().has_local_sgd())
    poison = Replicas(layouts, Layout()).stackCopies(poison).sum(0);
  isFinite = poison.is(Predicate::Eq, 0);
  Tensor inverse = 1 / scale.read(builder);
  for (Parameter &parameter : parameters)
    parameter.gradient = parameter.gradient * spread(inverse, parameter.gradient);
  ap::OutputOp::create(builder, "loss_scale", scale.advance(isFinite));
  ap::OutputOp::create(builder, "skipped", isFinite.map<ap::NotOp>());
}

void Update::clip() {
  Tensor norm = sumOverGradients([](const Tensor &g) { return g * g; }).map<ap::SqrtOp>();
  ap::OutputOp::create(builder, "grad_norm", norm);
  Tensor factor = options.clip_norm() / (norm + 1e-6);
  factor = factor.make<ap::MinOp>(Value(factor), Value(factor.filled(1)));
  for (Parameter &parameter : parameters)
    parameter.gradient = parameter.gradient * spread(factor, parameter.gradient);
}

void Update::prepareAdam() {
  GlobalOp counter = getScalar("ap.updates", GlobalKind::Counter, builder.getI64Type());
  Tensor before = ap::read(builder, counter), count = before + 1;
  write(counter, before, count);
  count = count.to(lr.element());
  auto getBias = [&](double beta) {
    return 1 - count.make<ap::PowOp>(Value(count.filled(beta)), Value(count));
  };
  meanCorrection = 1 / getBias(options.beta1());
  deviationCorrection = getBias(options.beta2()).map<ap::RsqrtOp>();
}

/// Everything up to the step itself.
void Update::advanceMoments(Parameter &parameter) {
  locate(parameter);
  Tensor &w = parameter.weight, &g = parameter.gradient;
  w = ap::read(builder, parameter.global);
  if (const Layout *layout = layouts.get(parameter.global, dist::updateLayoutName);
      layout != layouts.get(parameter.global))
    w = layouts.constrain(w, *layout);
  w = w.widened();
  if (parameter.isDirection)
    return;
  double decay = getWeightDecay(options, parameter.global);
  if (decay != 0 && (options.type() == "sgd" || options.type() == "adam"))
    g = g + w * decay;

  auto advance = [&](StringRef suffix, auto next) {
    GlobalOp global = getState(parameter, suffix);
    Tensor old = ap::read(builder, global);
    return write(global, old, next(old));
  };
  if (options.type() == "sgd") {
    if (options.momentum() != 0)
      g = advance("momentum", [&](const Tensor &v) { return v * options.momentum() + g; });
    return;
  }
  parameter.mean =
      advance("exp_avg", [&](const Tensor &m) { return m + (g - m) * (1 - options.beta1()); });
  parameter.square = advance("exp_avg_sq", [&](const Tensor &v) {
    Tensor kept = v * options.beta2();
    return kept + g * g * (1 - options.beta2());
  });
  if (options.type() == "lamb")
    parameter.squaredNorms = {
        sumSquares(w), sumSquares(getAdamDirection(parameter, parameter.mean, parameter.square))};
}

/// Includes the decay of AdamW and LAMB.
Tensor Update::getAdamDirection(const Parameter &parameter, const Tensor &mean,
                                const Tensor &square) const {
  Tensor deviation = square.map<ap::SqrtOp>();
  deviation = deviation * spread(deviationCorrection, mean) + options.eps();
  Tensor direction = mean * spread(meanCorrection, mean) / deviation;
  double decay = getWeightDecay(options, parameter.global);
  return decay == 0 || options.type() == "adam" ? direction : direction + parameter.weight * decay;
}

Tensor Update::getNewWeight(Parameter &parameter) {
  const Tensor &w = parameter.weight;
  Tensor rate = lr, direction = parameter.gradient;
  if (options.type() == "lamb") {
    // The direction is computed again, rather than held for every parameter until now.
    Tensor mean = parameter.mean.map<ap::AfterOp>();
    direction = getAdamDirection(parameter, mean, parameter.square.map<ap::AfterOp>());
    Tensor weightNorm = parameter.squaredNorms[0].map<ap::SqrtOp>();
    Tensor directionNorm = parameter.squaredNorms[1].map<ap::SqrtOp>();
    Tensor hasRatio = weightNorm.is(Predicate::Ne, 0);
    hasRatio = hasRatio & directionNorm.is(Predicate::Ne, 0);
    rate = select(hasRatio, lr * (weightNorm / directionNorm).to(lr.element()), lr);
  } else if (parameter.mean) {
    direction = getAdamDirection(parameter, parameter.mean, parameter.square);
  }
  return w - direction * spread(rate, w);
}

} // namespace autopar
