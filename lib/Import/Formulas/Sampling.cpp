#include "Sampling.h"

#include "Shapes.h"

#include <cmath>

namespace autopar::importer {

namespace {
/// One of the neighbouring pixels along one dimension. Its position is always inside the image.
struct Tap {
  Tensor position, weight;
};
using Taps = SmallVector<Tap, 4>;
} // namespace

static Tensor countUp(const Tensor &like, ArrayRef<int64_t> shape, int64_t dim) {
  return Tensor::iota(like.getBuilder(), shape, dim).to(like.element());
}

/// The gradient at a bound is 0.
static Tensor clampInside(const Tensor &at, double last) {
  return select(at.is(Predicate::Ge, last), at.filled(last), where(at.is(Predicate::Gt, 0), at));
}

static Tensor bringInside(const GridSampler &sampler, Tensor at, double last) {
  if (sampler.padding == "zeros")
    return at;
  double margin = sampler.alignsCorners ? 0 : 0.5, span = last + 2 * margin;
  if (sampler.padding == "reflection" && span > 0) {
    Tensor rest = (at + margin).map<ap::AbsOp>().map<ap::RemOp>(at.filled(2 * span));
    at = select(rest.is(Predicate::Gt, span), 2 * span - rest, rest) - margin;
  }
  return clampInside(at, last);
}

static Taps getTaps(const GridSampler &sampler, Tensor at, int64_t size) {
  auto last = static_cast<double>(size - 1);
  auto getTap = [&](const Tensor &pixel, const Tensor &weight) {
    Tensor inside = clampInside(pixel, last);
    return Tap{inside.to(at.getBuilder().getI64Type()),
               weight * inside.is(Predicate::Eq, pixel).to(weight.element())};
  };
  if (sampler.mode != "cubic")
    at = bringInside(sampler, at, last);
  if (sampler.mode == "nearest")
    return {getTap(at.map<ap::RoundOp>(), at.filled(1))};
  Tensor first = at.map<ap::FloorOp>(), past = at - first;
  if (sampler.mode == "linear")
    return {getTap(first, 1 - past), getTap(first + 1, past)};

  // This is Keys' kernel.
  constexpr double slope = -0.75;
  Taps taps;
  for (double shift : {-1, 0, 1, 2}) {
    Tensor d = shift > 0 ? shift - past : past - shift;
    Tensor weight = shift == 0 || shift == 1 ? (d * (slope + 2) - (slope + 3)) * d * d + 1
                                             : (d - 1) * (d - 2) * (d - 2) * slope;
    taps.push_back(getTap(bringInside(sampler, first + shift, last), weight));
  }
  return taps;
}

/// Combines the weighted pixels of all choices of one tap for each spatial dimension. `x` is
/// [leading..., channel, spatial...], a tap [leading..., places...], and the result
/// [leading..., channel, places...]. If `images` is given, it indexes the first dimension of `x`.
template <typename Combine = ap::AddOp>
static Tensor blend(const Tensor &x, ArrayRef<Taps> taps, const Tensor &images = {}) {
  int64_t channelDim = x.rank() - 1 - std::ssize(taps), choices = 1;
  Dims shape(taps[0][0].weight.shape()), dims = dimRange(0, channelDim + 1);
  shape.insert(shape.begin() + channelDim, x.shape()[channelDim]);
  checkShape(shape);
  dims.resize(x.rank(), -1);
  dims[0] = images ? -1 : 0;
  for (const Taps &along : taps)
    choices *= std::ssize(along);

  Tensor total;
  for (int64_t choice = 0; choice < choices; ++choice) {
    SmallVector<Value> indices;
    if (images)
      indices.push_back(images.broadcastLeading(shape));
    Tensor weight = taps[0][0].weight.filled(1);
    for (int64_t rest = choice; const Taps &along : taps) {
      const Tap &tap = along[rest % std::ssize(along)];
      rest /= std::ssize(along);
      indices.push_back(spread(tap.position, shape, channelDim));
      weight = weight * tap.weight;
    }
    Tensor term = x.make<ap::GatherOp>(x.type().clone(shape), x, indices, dims) *
                  spread(weight, shape, channelDim);
    total = total ? total.map<Combine>(term) : term;
  }
  return total;
}

Tensor GridSampler::sample(const Tensor &x, const Tensor &grid) const {
  int64_t rank = checkImages(x).rank() - 2;
  if (grid.rank() != x.rank() || grid.shape()[0] != x.shape()[0] || grid.shape().back() != rank)
    refuse("a grid of the shape " + show(grid.shape()) + " does not fit " + show(x.shape()));
  Tensor wide = x.widened();
  SmallVector<Taps> taps;
  for (auto [dim, size] : llvm::enumerate(x.shape().drop_front(2))) {
    Tensor at =
        getPart(grid, rank + 1, rank - 1 - static_cast<int64_t>(dim)).to(wide.element()) + 1;
    auto length = static_cast<double>(size);
    taps.push_back(
        getTaps(*this, alignsCorners ? at / 2 * (length - 1) : (at * length - 1) / 2, size));
  }
  return blend(wide, taps).to(x.element());
}

Tensor buildAffineGrid(const Tensor &theta, ArrayRef<int64_t> shape, bool alignsCorners) {
  checkShape(shape);
  require(shape.size() == 4 || shape.size() == 5, "it needs the shape of 2-D or 3-D images");
  int64_t rank = std::ssize(shape) - 2;
  requireShape(theta, {shape[0], rank, rank + 1}, "theta");
  Dims result = replaceDim(shape, 1, {});
  result.push_back(rank);
  checkShape(result);
  auto getColumn = [&](int64_t column) {
    return getPart(theta.widened(), 2, column).broadcast(result, {0, rank + 1});
  };
  Tensor grid = getColumn(rank);
  for (int64_t dim = 1; dim <= rank; ++dim) {
    auto size = static_cast<double>(result[dim]);
    Tensor twice = countUp(grid, result, dim) * 2;
    if (size > 1)
      grid = grid + getColumn(rank - dim) *
                        ((alignsCorners ? twice / (size - 1) : (twice + 1) / size) - 1);
  }
  return grid.to(theta.element());
}

/// If the samples of a bin depend on its box, each gets enough for a box as large as the image, and
/// leaves out those that it does not need.
Tensor BoxPooler::pool(const Tensor &x, const Tensor &boxes, const Tensor &images) const {
  require(checkImages(x).rank() == 4 && images.rank() == 1,
          "it needs 2-D images, and a list of the image of each box");
  requireShape(boxes, {images.shape()[0], 4}, "the list of boxes");
  checkExtents("the output's size", counts, 2, 1);
  checkExtents("the sampling ratio", {samples}, 1, 0);
  Tensor wide = x.widened();
  Tensor corners =
      boxes.map<ap::StopGradientOp>().to(wide.element()) * scale - (shiftsHalfPixel ? 0.5 : 0);
  Dims shape{images.shape()[0], counts[0], counts[1]};
  for (int64_t dim : {0, 1})
    shape.push_back(samples > 0 ? samples
                                : llvm::divideCeilSigned(x.shape()[2 + dim] + 2, counts[dim]));
  checkShape(shape);

  SmallVector<Taps> taps;
  Tensor isNeeded =
      Tensor::splat(x.getBuilder(), x.type().clone(shape, x.getBuilder().getI1Type()), 1);
  Tensor total = getPart(corners, 1, 0).filled(1);
  for (int64_t dim : {0, 1}) {
    Tensor start = getPart(corners, 1, 1 - dim), length = getPart(corners, 1, 3 - dim) - start;
    Tensor bin = (shiftsHalfPixel ? length : atLeast(length, length.filled(1))) /
                 static_cast<double>(counts[dim]);
    Tensor needed = bin.filled(static_cast<double>(samples));
    if (samples == 0) {
      needed = bin.map<ap::CeilOp>();
      ap::AssertOp::create(x.getBuilder(),
                           needed.is(Predicate::Le, static_cast<double>(shape[3 + dim])),
                           "a box is larger than its image; clip it, or set a sampling ratio");
    }
    total = total * atLeast(needed, needed.filled(1));
    Tensor sample = countUp(bin, shape, 3 + dim), steps = needed.broadcastLeading(shape);
    Tensor at = start.broadcastLeading(shape) +
                (countUp(bin, shape, 1 + dim) + (sample + 0.5) / avoidZero(steps)) *
                    bin.broadcastLeading(shape);
    int64_t size = x.shape()[2 + dim];
    isNeeded = isNeeded & sample.is(Predicate::Lt, steps);
    for (Tap &tap : taps.emplace_back(getTaps({.padding = "border"}, at, size)))
      tap.weight = where(at.is(Predicate::Ge, -1) & at.is(Predicate::Le, static_cast<double>(size)),
                         tap.weight);
  }

  Tensor values = takesMax ? blend<ap::MaxOp>(wide, taps, images) : blend(wide, taps, images);
  isNeeded = spread(isNeeded, values.shape(), 1);
  if (!takesMax) {
    Tensor sums = where(isNeeded, values).sum({4, 5});
    return (sums / total.broadcastLeading(sums.shape())).to(x.element());
  }
  Tensor largest = select(isNeeded, values, values.filled(-INFINITY)).reduce(Combiner::Max, {4, 5});
  return where(isNeeded.reduce(Combiner::Max, {4, 5}), largest).to(x.element());
}

Tensor convolveDeformed(const Tensor &x, const Tensor &weight, const Tensor &offsets,
                        const Tensor &mask, Window window, int64_t groups, int64_t offsetGroups) {
  int64_t batch = x.shape()[0], channels = x.shape()[1], rank = x.rank() - 2;
  int64_t outputs = weight.shape()[0], area = countAlong(weight, dimRange(2, x.rank()));
  require(offsetGroups > 0 && channels % offsetGroups == 0 && outputs % groups == 0,
          "its channels do not form its groups");
  requireElement(weight, x.element());
  Dims result = window.slide({batch, outputs}, /*roundsUp=*/false);
  // The places are the elements of a window, and then the windows.
  Dims shape = replaceDim(result, 1, {offsetGroups, area});
  requireShape(offsets, replaceDim(result, 1, offsetGroups * area * rank), "the tensor of offsets");
  Tensor wide =
      x.widened().reshape(replaceDim(x.shape(), 1, {offsetGroups, channels / offsetGroups}));
  Tensor moves = offsets.to(wide.element()).reshape(replaceDim(shape, 2, {area, rank}));

  SmallVector<Taps> taps;
  for (int64_t dim = 0, inner = area; dim < rank; ++dim) {
    inner /= window.sizes[dim];
    Tensor element = Tensor::iota(x.getBuilder(), shape, 2) / static_cast<double>(inner);
    element = element.map<ap::RemOp>(element.filled(static_cast<double>(window.sizes[dim])));
    Tensor pixel = window.locate(dim, Tensor::iota(x.getBuilder(), shape, 3 + dim), element);
    taps.push_back(
        getTaps({}, pixel.to(wide.element()) + getPart(moves, 3, dim), window.input[dim]));
  }
  Tensor columns = blend(wide, taps);
  if (mask) {
    requireShape(mask, replaceDim(result, 1, offsetGroups * area), "the mask");
    columns = columns * spread(mask.to(wide.element()).reshape(shape), columns.shape(), 2);
  }
  int64_t depth = channels / groups * area, places = countAlong(offsets, dimRange(2, x.rank()));
  return dot(columns.to(x.element()).reshape({batch, groups, depth, places}), "bgkp",
             weight.reshape({groups, outputs / groups, depth}), "gok", "bgop")
      .reshape(result);
}

} // namespace autopar::importer
