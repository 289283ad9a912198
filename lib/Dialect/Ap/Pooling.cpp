#include "Sliding.h"

namespace autopar::ap {

/// Every second dimension, from `first` on, of a shape [batch, windows, elements, windows,
/// elements, ..., channel]: 1 gives the windows and 2 their elements.
static SmallVector<int64_t> getAlternateDims(int64_t rank, int64_t first) {
  SmallVector<int64_t> dims;
  for (int64_t dim = first; dim < rank - 1; dim += 2)
    dims.push_back(dim);
  return dims;
}

// Unfold

LogicalResult UnfoldOp::verify() {
  ArrayRef<int64_t> x = shapeOf(getInput()), y = shapeOf(*this);
  if (x.size() < 3 || y.size() != 2 * x.size() - 2 || x[0] != y[0] || x.back() != y.back())
    return emitOpError("needs a result with the input's batch and channels, and two dimensions "
                       "for each of those between");
  return verifySliding(*this, pick(y, getAlternateDims(rankOf(*this), 1)),
                       pick(y, getAlternateDims(rankOf(*this), 2)));
}

ShardingRule UnfoldOp::getShardingRule() {
  ShardingRule rule(*this);
  rule.addIndex({ShardingRule::operand(0, 0), rule.result(0, 0)});
  rule.addIndex(
      {ShardingRule::operand(0, rankOf(getInput()) - 1), rule.result(0, rankOf(*this) - 1)});
  rule.addLinear({0});
  return rule;
}

/// Each element looks up the windows that it lies in, so that no two threads add to one sum.
Tensors UnfoldOp::buildGradient(const Backward &at) {
  TensorBuilder &builder = at.gradient.getBuilder();
  int64_t rank = rankOf(*this);
  SmallVector<int64_t> shape(shapeOf(*this)), dims(rank, -1);
  dims.front() = 0;
  dims.back() = rank - 1;
  SmallVector<Sliding> slidings;
  for (int64_t dim : getAlternateDims(rank, 1)) {
    const Sliding &sliding = slidings.emplace_back(*this, dim / 2, shape[dim + 1]);
    shape[dim] = shapeOf(getInput())[1 + dim / 2];
    // Without dilation, only every stride-th element of a window can be this one.
    if (sliding.dilation == 1)
      shape[dim + 1] = llvm::divideCeilSigned(sliding.window, sliding.stride);
  }

  SmallVector<Value> indices;
  for (auto [sliding, dim] : llvm::zip_equal(slidings, getAlternateDims(rank, 1))) {
    auto stride = static_cast<double>(sliding.stride);
    Tensor place = Tensor::iota(builder, shape, dim) + static_cast<double>(sliding.padding);
    Tensor term = Tensor::iota(builder, shape, dim + 1);
    if (sliding.dilation == 1) {
      Tensor window = place / stride - term;
      indices.append({window, place - window * stride});
    } else {
      Tensor start = place - term * static_cast<double>(sliding.dilation);
      Tensor window = start / stride;
      indices.append(
          {select(start.is(Predicate::Eq, window * stride), window, term.filled(-1)), term});
    }
  }
  return {at.gradient.make<GatherOp>(getType().clone(shape), at.gradient, indices, dims)
              .sum(getAlternateDims(rank, 2))};
}

NodeId UnfoldOp::lower(BodyBuilder &body, const Position &at) {
  Position source{{at.coordinates.front()}, at.guard};
  for (int64_t dim : getAlternateDims(rankOf(*this), 1)) {
    Sliding sliding(*this, dim / 2, shapeOf(*this)[dim + 1]);
    Linear place = at.coordinates[dim] * sliding.stride +
                   at.coordinates[dim + 1] * sliding.dilation + -sliding.padding;
    source.guard = body.narrow(getContext(), source.guard, place, shapeOf(getInput())[1 + dim / 2]);
    source.coordinates.push_back(std::move(place));
  }
  source.coordinates.push_back(at.coordinates.back());
  return body.zeroUnless(source.guard, body.evaluate(getInput(), source));
}

// Pool

LogicalResult PoolOp::verify() {
  ArrayRef<int64_t> x = shapeOf(getInput()), y = shapeOf(*this);
  if (x.size() < 3 || x.size() > 5 || y.size() != x.size() || x.take_front(2) != y.take_front(2))
    return emitOpError("needs a result with the input's batch and channels, and one to three "
                       "spatial dimensions");
  return verifySliding(*this, y.drop_front(2), getWindow());
}

/// The extreme is found without a gradient, and then picked by its place in the window.
Tensor PoolOp::decompose(Decomposer &in) {
  Tensor x = toChannelsLast(in(getInput()));
  SmallVector<int64_t> shape{x.shape().front()};
  for (auto [count, window] : llvm::zip_equal(shapeOf(*this).drop_front(2), getWindow()))
    shape.append({count, window});
  shape.push_back(x.shape().back());
  auto unfold = [&](const Tensor &full) {
    return x.make<UnfoldOp>(full.type().clone(shape), full, getStrides(), getPadding(),
                            getDilations());
  };
  Tensor windows = unfold(x);
  SmallVector<int64_t> within = getAlternateDims(windows.rank(), 2);
  if (getCombiner() == Combiner::Sum)
    return toChannelsFirst(windows.sum(within));

  auto spread = [&](const Tensor &each) {
    return each.broadcast(shape, otherDims(windows.rank(), within));
  };
  Tensor place = Tensor::iota(in.builder, shape, within.front());
  for (int64_t dim : llvm::drop_begin(within))
    place = place * static_cast<double>(shape[dim]) + Tensor::iota(in.builder, shape, dim);
  place = place.to(in.builder.getI32Type());

  Tensor isInside = unfold(x.filled(1)).is(Predicate::Ne, 0);
  Tensor values = windows.map<StopGradientOp>();
  Tensor neutral = values.filled(getCombiner() == Combiner::Max ? -INFINITY : INFINITY);
  Tensor extreme = select(isInside, values, neutral).reduce(getCombiner(), within);
  Tensor wins = values.is(Predicate::Eq, spread(extreme)) | values.is(Predicate::Ne, values);
  Tensor first =
      select(isInside & wins, place, place.filled(INT32_MAX)).reduce(Combiner::Min, within);
  return toChannelsFirst(where(place.is(Predicate::Eq, spread(first)), windows).sum(within));
}

} // namespace autopar::ap
