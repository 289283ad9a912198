#include "Update.h"

#include "Passes/Training/Replicas/Replicas.h"

namespace autopar {

using ap::GlobalOp;

Update::Update(ap::EntryOp entry, const proto::Strategy &strategy, SymbolTable &symbols)
    : strategy(strategy), symbols(symbols), layouts(entry),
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
  parameters[global] = {global, {builder, gradient}, op.getIsDirection()};
  op.erase();
}

void Update::prepare(ArrayRef<ap::WriteOp> modelWrites) {
  for (auto &[global, parameter] : parameters)
    if (parameter.gradient)
      parameter.global.setTrained(true);
  unscale();
  if (strategy.optimizer().has_clip_norm())
    clip();
  for (ap::WriteOp op : modelWrites)
    takeModelWrite(op);
}

/// The update of a parameter starts from what the model wrote, and a skipped one undoes all writes.
void Update::takeModelWrite(ap::WriteOp op) {
  GlobalOp global = ap::getAccessedGlobal(symbols, op);
  bool isHere = op->getBlock() == builder.getBlock();
  auto *updated = parameters.find(global);
  if (updated == parameters.end()) {
    if (!isFinite)
      return;
    builder.setSite(inPhase(global, Phase::Update));
    Tensor value = isHere ? Tensor(builder, op.getValue()) : ap::read(builder, global);
    write(global, readFallback(global), value);
  } else if (isHere) {
    updated->second.written = {builder, op.getValue()};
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

Tensor Update::readArgument(StringRef name, double byDefault) {
  return ap::read(builder, getArgument(symbols, builder.getSite(), name, byDefault));
}

GlobalOp Update::getState(GlobalOp owner, StringRef key, RankedTensorType type) {
  return getKeyedState(symbols, layouts, builder.getSite(), owner, key, type);
}

Tensor Update::divide(GlobalOp owner, const Tensor &result) {
  const Layout *layout = layouts.get(owner, dist::updateLayoutName);
  layout = layout ? layout : layouts.get(owner);
  if (!layout || layout->getSplitAxes().empty() || result.rank() == 0)
    return result;
  return layouts.constrain(
      result, result.shape() == owner.getType().getShape()
                  ? *layout
                  : splitFurther(Layout::replicated(result.shape()), layout->getSplitAxes()));
}

Tensor Update::write(GlobalOp global, const Tensor &value) {
  return write(global, ap::read(builder, global), value);
}

Tensor Update::write(GlobalOp global, const Tensor &old, const Tensor &value) {
  Tensor written = isFinite ? select(isFinite.broadcast(old.shape(), {}), value, old) : value;
  ap::WriteOp::create(builder, global.getSymName(), written);
  return written;
}

Tensor Update::sumOverGradients(function_ref<Tensor(const Tensor &)> term) {
  // Sums of one type add before they convert, so that they stay partial until the end.
  llvm::MapVector<Type, Tensor> totals;
  for (const Parameter &parameter : llvm::make_second_range(parameters)) {
    if (!parameter.gradient)
      continue;
    Tensor part = term(parameter.gradient).reduceAll(Combiner::Sum);
    Tensor &total = totals[part.element()];
    total = total ? total + part : part;
  }
  Tensor sum = Tensor::splat(builder, RankedTensorType::get({}, builder.getF64Type()), 0);
  for (const Tensor &total : llvm::make_second_range(totals))
    sum = sum + total.to(sum.element());
  return sum;
}

void Update::scaleGradients(const Tensor &factor) {
  for (Parameter &parameter : llvm::make_second_range(parameters))
    if (parameter.gradient)
      parameter.gradient = parameter.gradient * spread(factor, parameter.gradient);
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
  scaleGradients(1 / scale.read(builder));
  ap::OutputOp::create(builder, "loss_scale", scale.advance(isFinite));
  ap::OutputOp::create(builder, "skipped", isFinite.map<ap::NotOp>());
}

void Update::clip() {
  Tensor norm = sumOverGradients([](const Tensor &g) { return g * g; }).map<ap::SqrtOp>();
  ap::OutputOp::create(
      builder, "grad_norm",
      strategy.communication().has_local_sgd() ? Replicas(layouts, Layout()).average(norm) : norm);
  Tensor factor = strategy.optimizer().clip_norm() / (norm + 1e-6);
  scaleGradients(factor.make<ap::MinOp>(Value(factor), Value(factor.filled(1))));
}

GlobalOp Update::findMaster(const Parameter &parameter) {
  return parameter.gradient ? getMaster(symbols, layouts, parameter.global, strategy.optimizer())
                            : nullptr;
}

Tensor Update::readWeight(const Parameter &parameter) {
  GlobalOp master = findMaster(parameter);
  Tensor stored = parameter.written ? parameter.written : ap::read(builder, parameter.global);
  return refine(toUpdateLayout(parameter, stored), master);
}

void Update::writeWeight(const Parameter &parameter, const Tensor &value) {
  if (GlobalOp master = findMaster(parameter))
    write(master, value);
  Tensor old = toUpdateLayout(parameter, readFallback(parameter.global));
  write(parameter.global, old, value.to(old.element()));
}

} // namespace autopar
