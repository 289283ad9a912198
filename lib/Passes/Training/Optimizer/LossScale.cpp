#include "LossScale.h"

#include <cfloat>

namespace autopar {

ap::GlobalOp LossScale::getCounter(TensorBuilder &builder, StringRef name, Type element) const {
  auto type = RankedTensorType::get({}, element);
  auto global = symbols.lookup<ap::GlobalOp>(name);
  if (global && global.getKind() == ap::GlobalKind::Counter && global.getType() == type)
    return global;
  return ap::addGlobal(symbols, builder.getSite(), ap::GlobalKind::Counter, name, type);
}

Tensor LossScale::read(TensorBuilder &builder) const {
  Type real = builder.getF64Type();
  Tensor initial =
      Tensor::splat(builder, RankedTensorType::get({}, real), options.init_loss_scaling());
  if (!options.use_dynamic_loss_scaling())
    return initial;
  // State starts as zero, which no scale is.
  Tensor stored = ap::read(builder, getCounter(builder, "ap.loss_scale", real));
  return select(stored.is(Predicate::Eq, 0), initial, stored);
}

Tensor LossScale::advance(const Tensor &isFinite) const {
  TensorBuilder &builder = isFinite.getBuilder();
  Tensor scale = read(builder);
  if (!options.use_dynamic_loss_scaling())
    return scale;

  // Counts the updates in a row for which `holds`, and says when there are `length`.
  auto completesStreak = [&](StringRef name, const Tensor &holds, int64_t length) {
    ap::GlobalOp counter = getCounter(builder, name, builder.getI64Type());
    Tensor count = where(holds, ap::read(builder, counter) + 1);
    Tensor isShort = count.is(Predicate::Lt, static_cast<double>(length));
    ap::WriteOp::create(builder, counter.getSymName(), where(isShort, count));
    return isShort.map<ap::NotOp>();
  };
  Tensor grows = completesStreak("ap.clean_updates", isFinite, options.incr_every_n_steps());
  Tensor shrinks =
      completesStreak("ap.overflows", isFinite.map<ap::NotOp>(), options.decr_every_n_nan_or_inf());
  Tensor larger = scale * options.incr_ratio(), smaller = scale * options.decr_ratio();
  smaller = select(smaller.is(Predicate::Lt, 1), smaller.filled(1), smaller);
  scale =
      select(shrinks, smaller, select(grows & larger.is(Predicate::Le, FLT_MAX), larger, scale));
  ap::WriteOp::create(builder, getCounter(builder, "ap.loss_scale", scale.element()).getSymName(),
                      scale);
  return scale;
}

} // namespace autopar
