#include "Indexing.h"

namespace autopar::importer {

Tensor toPositions(EntryState &entry, const Tensor &index, int64_t size) {
  const Array *known = entry.folder.find(index);
  if (!known)
    return select(index.is(Predicate::Lt, 0), index + static_cast<double>(size), index);
  entry.budget.spend(sizeOf(index) / 32);
  Array positions = *known;
  for (Number &at : positions.values) {
    if (at < -size || at >= size)
      refuse("the index " + Twine(static_cast<int64_t>(at)) + " is out of range for the size " +
             Twine(size));
    at = at < 0 ? at + size : at;
  }
  return buildConstant(entry.builder, positions);
}

Lookup lookUpAlong(const Tensor &table, int64_t dim, const Tensor &index) {
  Lookup lookup{replaceDim(table.shape(), dim, index.shape()), dimRange(0, dim)};
  lookup.dims.push_back(-1);
  llvm::append_range(lookup.dims, dimRange(dim + index.rank(), std::ssize(lookup.rowShape)));
  lookup.indices.push_back(index.broadcast(lookup.rowShape, dimRange(dim, dim + index.rank())));
  return lookup;
}

Lookup lookUpElements(EntryState &entry, const Tensor &table, const Tensor &index, int64_t axis) {
  Lookup lookup{Dims(index.shape())};
  for (int64_t dim : dimRange(0, table.rank())) {
    int64_t size = table.shape()[dim];
    if (index.rank() != table.rank() || (dim != axis && index.shape()[dim] > size))
      refuse("indices of the shape " + show(index.shape()) + " do not fit " + show(table.shape()));
    bool runsAlong = dim != axis && index.shape()[dim] == size;
    lookup.dims.push_back(runsAlong ? dim : -1);
    if (!runsAlong)
      lookup.indices.push_back(dim == axis ? toPositions(entry, index, size)
                                           : Tensor::iota(entry.builder, index.shape(), dim));
  }
  return lookup;
}

Lookup lookUpSlices(EntryState &entry, const Tensor &table, const Tensor &index,
                    int64_t batchDims) {
  if (batchDims < 0 || batchDims >= index.rank() ||
      index.shape().back() > table.rank() - batchDims ||
      index.shape().take_front(batchDims) != table.shape().take_front(batchDims))
    refuse("indices of the shape " + show(index.shape()) + " do not fit " + show(table.shape()));
  int64_t last = index.rank() - 1, count = index.shape().back();
  Lookup lookup{replaceDim(index.shape(), last, table.shape().drop_front(batchDims + count)),
                dimRange(0, batchDims)};
  for (int64_t number : dimRange(0, count)) {
    Tensor column = index.slice(last, number, 1).reshape(index.shape().drop_back());
    lookup.dims.push_back(-1);
    lookup.indices.push_back(toPositions(entry, column, table.shape()[batchDims + number])
                                 .broadcastLeading(lookup.rowShape));
  }
  llvm::append_range(lookup.dims, dimRange(last, std::ssize(lookup.rowShape)));
  return lookup;
}

Tensor Lookup::scatter(const Tensor &table, const Tensor &updates, bool adds) const {
  requireShape(updates, rowShape, "the tensor of updates");
  requireElement(updates, table.element());
  if (!adds)
    return table.make<ap::ScatterOp>(table.type(), table, updates, indices, dims);
  Type wide =
      table.element().isFloat() ? table.widened().element() : table.getBuilder().getI64Type();
  Tensor sums =
      table.make<ap::ScatterAddOp>(table.type().clone(wide), updates.to(wide), indices, dims);
  return (table.to(wide) + sums).to(table.element());
}

} // namespace autopar::importer
