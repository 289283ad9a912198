#include "Update.h"

#include "Passes/Training/Replicas/Replicas.h"
#include "WeightDecay.h"
#include "llvm/ADT/MapVector.h"

namespace autopar {

using ap::GlobalKind;
using ap::GlobalOp;

static Tensor spread(const Tensor &scalar, const Tensor &like) {
  return scalar.to(like.element()).broadcast(like.shape(), {});
}

static Tensor sumSquares(const Tensor &x) { return (x * x).reduceAll(Combiner::Sum); }

Update::Update(ap::EntryOp entry, const proto::Strategy &strategy, SymbolTable &symbols,
               GlobalOp &rate)
    : strategy(strategy), options(strategy.optimizer()), symbols(symbols), rate(rate),
      layouts(entry),
      builder(TensorBuilder::atBlockEnd(inPhase(entry, Phase::Update), entry.getBody())) {
  for (ap::GradientOp op : llvm::make_early_inc_range(entry.getOps<ap::GradientOp>()))
    take(op);
}

/// A gradient is reduced where it stands, so that no partial sum reaches the update.
void Update::take(ap::GradientOp op) {
  GlobalOp global = ap::getAccessedGlobal(symbols, op);
  TensorBuilder here(op, op);
  Tensor gradient = Tensor(here, op.getValue()).widened();
  if (const Layout *layout = layouts.get(global, dist::updateLayoutName))
    gradient = layouts.constrain(gradient, *layout);
  parameters.push_back({global, {builder, gradient}, op.getIsDirection()});
  global.setTrained(true);
  op.erase();
}

void Update::run(ArrayRef<ap::WriteOp> modelWrites) {
  lr = readLearningRate();
  unscale();
  if (options.has_clip_norm())
    clip();
  for (ap::WriteOp op : modelWrites)
    takeModelWrite(op);

  // LAMB takes all its norms first, so that their reductions can share a bucket.
  bool isLamb = options.type() == "lamb";
  if (isLamb)
    for (Parameter &parameter : parameters)
      advanceMoments(parameter);
  for (Parameter &parameter : parameters) {
    if (!isLamb)
      advanceMoments(parameter);
    writeWeight(parameter);
  }
}

/// The update of a parameter starts from what the model wrote, and a skipped one undoes all writes.
void Update::takeModelWrite(ap::WriteOp op) {
  GlobalOp global = ap::getAccessedGlobal(symbols, op);
  bool isHere = op->getBlock() == builder.getBlock();
  auto *updated = llvm::find_if(parameters, [&](const Parameter &p) { return p.global == global; });
  if (updated == parameters.end()) {
    if (!isFinite)
      return;
    builder.setSite(inPhase(global, Phase::Update));
    Tensor value = isHere ? Tensor(builder, op.getValue()) : ap::read(builder, global);
    write(global, readFallback(global), value);
  } else if (isHere) {
    updated->written = {builder, op.getValue()};
  }
  if (isHere)
    op.erase();
}

Tensor Update::readFallback(GlobalOp global) {
  GlobalOp snapshot = findState(symbols, global, Slot::BeforeMerge);
  return ap::read(builder, snapshot ? snapshot : global);
}

Tensor Update::toUpdateLayout(const Parameter &parameter, const Tensor &x) {
  const Layout *layout = layouts.get(parameter.global, dist::updateLayoutName);
  bool isThere = Value(x).getDefiningOp<ap::ReadOp>() && layout == layouts.get(parameter.global);
  return !layout || isThere ? x : layouts.constrain(x, *layout);
}

void Update::locate(const Parameter &parameter) {
  builder.setSite(inPhase(parameter.global, Phase::Update));
}

Tensor Update::readLearningRate() {
  if (!rate) {
    rate = ap::addGlobal(symbols, builder.getSite(), GlobalKind::Argument, "ap.lr",
                         RankedTensorType::get({}, builder.getF64Type()));
    rate.setNamesAttr(builder.getStrArrayAttr({"lr"}));
    rate.setDefaultValueAttr(builder.getF64FloatAttr(options.lr()));
  }
  return ap::read(builder, rate);
}

Tensor Update::advance(const Parameter &parameter, Slot slot,
                       function_ref<Tensor(const Tensor &)> next) {
  GlobalOp owner = parameter.global;
  GlobalOp global = findState(symbols, owner, slot);
  if (!global)
    global = slot == Slot::Step ? addState(symbols, layouts, owner, slot,
                                           RankedTensorType::get({}, builder.getI64Type()), nullptr)
                                : addState(symbols, layouts, owner, slot, parameter.gradient.type(),
                                           layouts.get(owner, dist::updateLayoutName));
  Tensor old = ap::read(builder, global);
  return write(global, old, next(old));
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
  ap::OutputOp::create(
      builder, "grad_norm",
      strategy.communication().has_local_sgd() ? Replicas(layouts, Layout()).average(norm) : norm);
  Tensor factor = options.clip_norm() / (norm + 1e-6);
  factor = factor.make<ap::MinOp>(Value(factor), Value(factor.filled(1)));
  for (Parameter &parameter : parameters)
    parameter.gradient = parameter.gradient * spread(factor, parameter.gradient);
}

/// Each parameter counts for itself, since one may start to train later than the others.
void Update::countUpdate(Parameter &parameter) {
  Tensor count =
      advance(parameter, Slot::Step, [](const Tensor &old) { return old + 1; }).to(lr.element());
  auto getBias = [&](double beta) {
    return 1 - count.make<ap::PowOp>(Value(count.filled(beta)), Value(count));
  };
  parameter.meanCorrection = 1 / getBias(options.beta1());
  parameter.deviationCorrection = getBias(options.beta2()).map<ap::RsqrtOp>();
}

/// Does all of the update up to the step itself.
void Update::advanceMoments(Parameter &parameter) {
  locate(parameter);
  Tensor &w = parameter.weight, &g = parameter.gradient;
  parameter.master = getMaster(symbols, layouts, parameter.global, options);
  w = parameter.written ? parameter.written : ap::read(builder, parameter.global);
  w = refine(toUpdateLayout(parameter, w), parameter.master);
  if (parameter.isDirection)
    return;
  double decay = getWeightDecay(options, parameter.global);
  if (decay != 0 && (options.type() == "sgd" || options.type() == "adam"))
    g = g + w * decay;

  if (options.type() == "sgd") {
    if (options.momentum() != 0)
      g = advance(parameter, Slot::Momentum,
                  [&](const Tensor &v) { return v * options.momentum() + g; });
    return;
  }
  countUpdate(parameter);
  parameter.mean = advance(parameter, Slot::ExpAvg,
                           [&](const Tensor &m) { return m + (g - m) * (1 - options.beta1()); });
  parameter.square = advance(parameter, Slot::ExpAvgSq, [&](const Tensor &v) {
    Tensor kept = v * options.beta2();
    return kept + g * g * (1 - options.beta2());
  });
  if (options.type() == "lamb")
    parameter.squaredNorms = {
        sumSquares(w), sumSquares(getAdamDirection(parameter, parameter.mean, parameter.square))};
}

/// The direction includes LAMB's weight decay.
Tensor Update::getAdamDirection(const Parameter &parameter, const Tensor &mean,
                                const Tensor &square) const {
  Tensor deviation = square.map<ap::SqrtOp>();
  deviation = deviation * spread(parameter.deviationCorrection, mean) + options.eps();
  Tensor direction = mean * spread(parameter.meanCorrection, mean) / deviation;
  double decay = getWeightDecay(options, parameter.global);
  return decay == 0 || options.type() != "lamb" ? direction : direction + parameter.weight * decay;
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
  // As a factor, AdamW's decay leaves an infinite weight as it is.
  double decay = options.type() == "adamw" ? getWeightDecay(options, parameter.global) : 0;
  Tensor kept = decay == 0 ? w : w * spread(1 - lr * decay, w);
  return kept - direction * spread(rate, w);
}

void Update::writeWeight(Parameter &parameter) {
  locate(parameter);
  Tensor next = getNewWeight(parameter);
  if (parameter.master)
    write(parameter.master, ap::read(builder, parameter.master), next);
  Tensor old = toUpdateLayout(parameter, readFallback(parameter.global));
  write(parameter.global, old, next.to(old.element()));
}

} // namespace autopar
