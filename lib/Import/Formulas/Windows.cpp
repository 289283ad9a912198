#include "Windows.h"

namespace autopar::importer {

/// Products of two such numbers cannot overflow.
constexpr int64_t largestExtent = 1 << 30;

Dims checkExtents(StringRef name, Dims numbers, size_t count, int64_t least) {
  if (numbers.size() != count ||
      llvm::any_of(numbers, [&](int64_t x) { return x < least || x > largestExtent; }))
    refuse(name + " must be " + Twine(count) + " numbers in [" + Twine(least) + ", 2^30], not " +
           show(numbers));
  return numbers;
}

Tensor checkImages(const Tensor &x) {
  if (x.rank() < 3 || x.rank() > 5 || *llvm::max_element(x.shape()) > largestExtent)
    refuse("it needs a batch, channels and 1 to 3 spatial dimensions, each of at most 2^30 "
           "elements, not the shape " +
           show(x.shape()));
  return x;
}

void checkFilter(const Tensor &x, const Tensor &weight, int64_t groups, bool isTransposed) {
  int64_t channels = x.shape()[1];
  if (weight.rank() != x.rank() || groups < 1 || channels % groups != 0 ||
      (isTransposed ? weight.shape()[0] != channels : weight.shape()[1] != channels / groups))
    refuse("a weight of the shape " + show(weight.shape()) + " in " + Twine(groups) +
           " groups does not fit the input " + show(x.shape()));
}

void Window::sharePadding(size_t dim, int64_t total) {
  total = std::max<int64_t>(total, 0);
  before[dim] = padding == Padding::SameUpper ? total / 2 : total - total / 2;
  after[dim] = total - before[dim];
}

Dims Window::slide(Dims shape, bool roundsUp) {
  for (auto [dim, size] : llvm::enumerate(input)) {
    if (keepsSize())
      sharePadding(dim, getReach(dim, llvm::divideCeilSigned(size, strides[dim])) - size);
    int64_t room = size + before[dim] + after[dim] - getReach(dim, 1);
    int64_t moves = llvm::divideFloorSigned(room, strides[dim]);
    // A last window may hang over the end, but must not start in the padding.
    if (roundsUp && padding == Padding::Given && room % strides[dim] != 0 &&
        (moves + 1) * strides[dim] < size + before[dim])
      ++moves;
    if (moves < 0)
      refuse("the window " + show(sizes) + " does not fit into " + show(input));
    shape.push_back(moves + 1);
  }
  checkShape(shape);
  return shape;
}

Tensor convolve(const Tensor &x, const Tensor &weight, Value bias, Window window, int64_t groups) {
  Dims shape = window.slide({x.shape()[0], weight.shape()[0]}, /*roundsUp=*/false);
  return x.make<ap::ConvOp>(x.type().clone(shape), x, weight, bias, window.strides, window.before,
                            window.dilations, groups, /*transposed=*/false);
}

Tensor convolveTransposed(const Tensor &x, const Tensor &weight, Value bias, Window window,
                          int64_t groups, ArrayRef<int64_t> extra, ArrayRef<int64_t> asked) {
  Dims shape{x.shape()[0], weight.shape()[1] * groups};
  bool hasShape = !asked.empty();
  for (auto [dim, size] : llvm::enumerate(window.input)) {
    int64_t reach = window.getReach(dim, size) + extra[dim];
    int64_t wanted = hasShape             ? asked[dim]
                     : window.keepsSize() ? size * window.strides[dim]
                                          : reach - window.before[dim] - window.after[dim];
    require(wanted > 0, "its pads leave no elements");
    if (hasShape || window.keepsSize())
      window.sharePadding(dim, reach - wanted);
    shape.push_back(wanted);
  }
  checkShape(shape);
  return x.make<ap::ConvOp>(x.type().clone(shape), x, weight, bias, window.strides, window.before,
                            window.dilations, groups, /*transposed=*/true);
}

Tensor pool(Combiner combiner, const Tensor &x, const Window &window, ArrayRef<int64_t> counts) {
  Dims shape(x.shape().take_front(2));
  llvm::append_range(shape, counts);
  checkShape(shape);
  return x.make<ap::PoolOp>(x.type().clone(shape), combiner, x, window.sizes, window.strides,
                            window.before, window.dilations);
}

/// A mean divides by the sum of a window of ones.
Tensor averageWindows(const Tensor &x, Window window, ArrayRef<int64_t> counts, bool countsPads) {
  Dims area{1, 1};
  for (auto [size, before, after] : llvm::zip_equal(window.input, window.before, window.after))
    area.push_back(countsPads ? size + before + after : size);
  checkShape(area);
  Tensor sums = pool(Combiner::Sum, x.widened(), window, counts);
  if (countsPads)
    llvm::fill(window.before, 0);
  Tensor ones = Tensor::splat(x.getBuilder(), sums.type().clone(area), 1);
  return (sums / pool(Combiner::Sum, ones, window, counts).broadcastLeading(sums.shape()))
      .to(x.element());
}

} // namespace autopar::importer
