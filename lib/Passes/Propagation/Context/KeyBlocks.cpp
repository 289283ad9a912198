#include "KeyBlocks.h"

#include "Forms.h"

namespace autopar {

/// `index`, a vector, as the indices into dimension 1 of `table`.
static Tensor lookUpPositions(const Tensor &table, const Tensor &index) {
  RankedTensorType type = resize(table.type(), positionDim, index.shape().front());
  Value spread = index.broadcast(type.getShape(), positionDim);
  return table.make<ap::GatherOp>(type, table, ValueRange(spread), ArrayRef<int64_t>{0, -1, 2, 3});
}

static Tensor spreadScalar(const Tensor &scalar, const Tensor &like) {
  return scalar.broadcast(like.shape(), {});
}

KeyBlocks::KeyBlocks(Operation *attention, const DimLayout &positions, TensorBuilder &builder,
                     dist::Layouts &layouts)
    : builder(builder), layouts(layouts), context(positions.getAxes().front()),
      positions(positions), taken(*layouts.getTaken(attention->getOpOperand(keyOperand))),
      distinctHeads(taken.dims[headsDim]) {
  bool isBehind = false;
  for (const Factor &factor : positions.factors) {
    (!factor.axes.empty() ? split : isBehind ? run : periods) *= factor.size;
    isBehind |= !factor.axes.empty();
  }
  widest = getLargestPiece(split, {{context}}) * run;

  // Copies that lie on different ranks stay apart.
  int64_t copies = std::gcd(findRepeats(attention->getOperand(keyOperand)),
                            findRepeats(attention->getOperand(valueOperand)));
  for (int64_t count = copies; count > 1 && repeats == 1; --count) {
    auto parts = copies % count == 0
                     ? unflatten(distinctHeads, {{distinctHeads.getSize() / count, count}})
                     : std::nullopt;
    if (parts && !parts->back().isSplit()) {
      repeats = count;
      distinctHeads = parts->front();
    }
  }
  self = layouts.reinterpret(Tensor::iota(builder, getCount(), 0), {{{{{getCount(), {context}}}}}},
                             Layout());
}

/// Splits the minor factor of the heads over an axis that the mesh lacks, and follows that back
/// through the views. If a broadcast drops it, the heads along that factor are equal.
int64_t KeyBlocks::findRepeats(Value keys) const {
  int64_t heads = shapeOf(keys)[headsDim];
  auto areCopies = [&](int64_t count) {
    Layout layout = Layout::replicated(shapeOf(keys));
    Axis tracer{layouts.getMesh().getNumAxes(), 1, count};
    layout.dims[headsDim] = DimLayout{{{heads / count, {}}, {count, {tracer}}}}.canonical();
    for (Operation *op = keys.getDefiningOp();
         rearranges(op) || isa<ap::AfterOp, dist::ConstrainOp>(op);
         op = op->getOperand(0).getDefiningOp()) {
      std::optional<Sharding> sharding = shardForResult(op, layout);
      if (!sharding)
        return false;
      layout = sharding->front();
    }
    return layout.getSplitAxes().empty();
  };
  for (int64_t count = heads; count > 1; --count)
    if (heads % count == 0 && areCopies(count))
      return count;
  return 1;
}

Layout KeyBlocks::getLayout(const Tensor &like, bool isBlock) const {
  return {{taken.dims.front(), isBlock ? DimLayout::unsharded(getSize()) : positions, distinctHeads,
           DimLayout::unsharded(like.shape().back())}};
}

Tensor KeyBlocks::getOwner(int64_t step) const {
  if (step == 0)
    return self;
  return (self + static_cast<double>(getCount() - step))
      .map<ap::RemOp>(self.filled(static_cast<double>(getCount())));
}

Tensor KeyBlocks::getStart(const Tensor &owner) const {
  if (context.isUnequal()) {
    Tensor start = owner.filled(0);
    for (int64_t position = 1; position <= getCount(); ++position)
      start =
          select(owner.is(Predicate::Eq, static_cast<double>(position)),
                 owner.filled(static_cast<double>(context.getStart(split, position) * run)), start);
    return start;
  }
  auto [each, rest] = std::div(split, getCount());
  Tensor start = owner * static_cast<double>(each * run);
  if (rest == 0)
    return start;
  return start +
         owner.map<ap::MinOp>(owner.filled(static_cast<double>(rest))) * static_cast<double>(run);
}

Tensor KeyBlocks::getPositions(int64_t step) const {
  Tensor offsets = Tensor::iota(builder, {periods, widest}, 0) * static_cast<double>(split * run);
  if (widest > 1)
    offsets = offsets + Tensor::iota(builder, {periods, widest}, 1);
  return (offsets + spreadScalar(getStart(getOwner(step)), offsets)).reshape(getSize());
}

Tensor KeyBlocks::getPresence(int64_t step) const {
  Tensor owner = getOwner(step), start = getStart(owner), count = getStart(owner + 1) - start;
  Tensor offsets = Tensor::iota(builder, {periods, widest}, 1);
  return offsets.is(Predicate::Lt, spreadScalar(count, offsets)).reshape(getSize());
}

Tensor KeyBlocks::enter(const Tensor &keys) const {
  Tensor own = keys;
  if (ArrayRef<int64_t> shape = keys.shape(); repeats > 1) {
    int64_t heads = distinctHeads.getSize();
    own = keys.reshape({shape[0], shape[1], heads, repeats, shape[3]})
              .slice(headsDim + 1, 0, 1)
              .reshape({shape[0], shape[1], heads, shape[3]});
  }
  Layout shards = getLayout(own, /*isBlock=*/false), block = getLayout(own, /*isBlock=*/true);
  if (!isPadded())
    return layouts.reinterpret(own, shards, block);

  // A lookup gives 0 for what other ranks hold, so a rank's partial sum is its padded block.
  Tensor padded = lookUpPositions(own, getPositions(0));
  Layout partial = block;
  partial.partial = {context};
  layouts.setSharding(Value(padded).getDefiningOp(), {shards, block, partial});
  return layouts.reinterpret(padded, partial, block);
}

Tensor KeyBlocks::pass(const Tensor &block) const {
  Layout layout = getLayout(block, /*isBlock=*/true);
  Value next = dist::createStep(builder, StepKind::Permute, block, layouts.getAttr(layout, layout),
                                "ring attention passes on " + layout.str(layouts.getMesh()));
  dist::setNumber(next.getDefiningOp(), dist::shiftName, 1);
  return {builder, next};
}

Tensor KeyBlocks::repeatHeads(const Tensor &block) const {
  ArrayRef<int64_t> shape = block.shape();
  if (repeats == 1)
    return block;
  return block.broadcast({shape[0], shape[1], shape[2], repeats, shape[3]}, {0, 1, 2, 4})
      .reshape({shape[0], shape[1], shape[2] * repeats, shape[3]});
}

Tensor KeyBlocks::sumHeads(const Tensor &gradient) const {
  const Layout &partial = *layouts.getGiven(gradient);
  Tensor own = layouts.reinterpret(gradient, partial, partial.reduced());
  ArrayRef<int64_t> shape = own.shape();
  if (repeats == 1)
    return own;
  return own.reshape({shape[0], shape[1], shape[2] / repeats, repeats, shape[3]}).sum(headsDim + 1);
}

Tensor KeyBlocks::leave(const Tensor &total, const Axes &partial) const {
  Layout shards = getLayout(total, /*isBlock=*/false);
  Tensor own;
  if (isPadded()) {
    Tensor position = Tensor::iota(builder, positions.getSize(), 0);
    Tensor period = position / static_cast<double>(split * run);
    Tensor slot = position - period * static_cast<double>(split * run - widest);
    own = lookUpPositions(total, slot - spreadScalar(getStart(self), slot));
  } else {
    own = layouts.reinterpret(total, getLayout(total, /*isBlock=*/true), shards);
  }
  // The gradient of the views that repeat a head sums its copies, so the first takes the total.
  if (ArrayRef<int64_t> shape = own.shape(); repeats > 1)
    own = own.reshape({shape[0], shape[1], shape[2], 1, shape[3]})
              .pad(headsDim + 1, 0, repeats)
              .reshape({shape[0], shape[1], shape[2] * repeats, shape[3]});
  shards.dims[headsDim] = taken.dims[headsDim];
  Layout pending = shards;
  pending.partial = subtract(partial, {context});
  return layouts.reinterpret(own, shards, pending);
}

} // namespace autopar
