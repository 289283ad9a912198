#include "Patches.h"

#include <cmath>

namespace autopar::importer {

namespace {
/// The pixel of each element of each window, for a tensor that is
/// [batch, channel, window element..., window...].
struct Pixels {
  Pixels(TensorBuilder &builder, ArrayRef<int64_t> shape, const Window &window)
      : isInside(Tensor::splat(builder, RankedTensorType::get(shape, builder.getI1Type()), 1)),
        dims{0, 1} {
    int64_t rank = std::ssize(window.input);
    for (int64_t dim = 0; dim < rank; ++dim) {
      Tensor at = window.locate(dim, Tensor::iota(builder, shape, 2 + rank + dim),
                                Tensor::iota(builder, shape, 2 + dim));
      Tensor fits =
          at.is(Predicate::Ge, 0) & at.is(Predicate::Lt, static_cast<double>(window.input[dim]));
      isInside = isInside & fits;
      indices.push_back(where(fits, at));
      dims.push_back(-1);
    }
  }

  Tensor isInside;
  Dims dims;
  SmallVector<Value> indices;
};
} // namespace

static Dims join(ArrayRef<int64_t> leading, ArrayRef<int64_t> middle, ArrayRef<int64_t> last = {}) {
  Dims shape = llvm::to_vector(llvm::concat<const int64_t>(leading, middle, last));
  checkShape(shape);
  return shape;
}

Tensor foldPatches(const Tensor &columns, Window window) {
  checkShape(window.sizes);
  Dims counts = window.slide({}, /*roundsUp=*/false);
  int64_t area = ShapedType::getNumElements(window.sizes);
  if (columns.rank() != 3 || columns.shape()[1] % area != 0 ||
      columns.shape()[2] != ShapedType::getNumElements(counts))
    refuse("the shape " + show(columns.shape()) + " does not hold " + show(counts) +
           " windows of " + show(window.sizes));
  Dims leading{columns.shape()[0], columns.shape()[1] / area};
  Tensor parts = columns.widened().reshape(join(leading, window.sizes, counts));
  Pixels pixels(columns.getBuilder(), parts.shape(), window);
  return parts
      .make<ap::ScatterAddOp>(parts.type().clone(join(leading, window.input)),
                              where(pixels.isInside, parts), pixels.indices, pixels.dims)
      .to(columns.element());
}

Tensor findPooled(const Tensor &x, const Tensor &largest, const Window &window) {
  Dims shape = join(x.shape().take_front(2), window.sizes, largest.shape().drop_front(2));
  Dims within = dimRange(2, x.rank());
  Pixels pixels(x.getBuilder(), shape, window);
  Tensor values = x.make<ap::GatherOp>(x.type().clone(shape), x, pixels.indices, pixels.dims);
  Tensor wins =
      values.is(Predicate::Eq, spread(largest, shape, within)) | values.is(Predicate::Ne, values);
  Tensor place;
  for (auto [index, size] : llvm::zip_equal(pixels.indices, window.input)) {
    Tensor at(x.getBuilder(), index);
    place = place ? place * static_cast<double>(size) + at : at;
  }
  return select(pixels.isInside & wins, place, place.filled(INFINITY))
      .reduce(Combiner::Min, within);
}

} // namespace autopar::importer
