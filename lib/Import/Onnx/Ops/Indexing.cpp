// Gathers and scatters.

#include "Import/Onnx/Node.h"

namespace autopar::onnx {

/// Indices may count from the end. Those that are known are checked now, and become iotas again
/// where they can, which shows the rules that the table can be split with them.
static Tensor toPositions(Node &node, const Tensor &index, int64_t size) {
  const Array *known = node.entry.folder.find(index);
  if (!known)
    return select(index.is(Predicate::Lt, 0), index + static_cast<double>(size), index);
  node.entry.budget.spend(sizeOf(index) / 32);
  Array positions = *known;
  for (Number &at : positions.values) {
    if (at < -size || at >= size)
      refuse("the index " + Twine(static_cast<int64_t>(at)) + " is out of range for the size " +
             Twine(size));
    at = at < 0 ? at + size : at;
  }
  return buildConstant(node.builder, positions);
}

static Tensor lowerGather(Node &node) {
  Tensor x = node.any(0);
  int64_t dim = toDim(node.getInt("axis", 0), x.rank()), size = x.shape()[dim];
  Tensor index = toPositions(node, node.indices(1), size);
  Dims shape = replaceDim(x.shape(), dim, index.shape());
  if (std::optional<double> only = getSplat(index);
      only && index.rank() == 0 && *only >= 0 && *only < static_cast<double>(size))
    return x.slice(dim, static_cast<int64_t>(*only), 1).reshape(shape);
  if (x.rank() != 2 || dim != 0 || !x.element().isFloat())
    return take(x, dim, index);
  IntegerAttr padding;
  SmallVector<StringRef> noted = getAtenArguments(node.proto, "embedding");
  if (int64_t row = 0; noted.size() > 2 && !noted[2].getAsInteger(10, row) && row >= 0)
    padding = node.builder.getI64IntegerAttr(row);
  return x.make<ap::EmbeddingOp>(x.type().clone(shape), x, index, padding);
}

namespace {
/// The `dims` and `indices` of an ap.gather or a scatter, and the shape of the indexed elements.
struct Lookup {
  Dims rowShape, dims;
  SmallVector<Value> indices;

  Tensor gather(const Tensor &table) const {
    return table.make<ap::GatherOp>(table.type().clone(rowShape), table, indices, dims);
  }
};
} // namespace

/// Each element of the indices gives its position along one axis, and keeps the others.
static Lookup lookUpElements(Node &node) {
  Tensor table = node.input(0), index = node.indices(1);
  int64_t axis = toDim(node.getInt("axis", 0), table.rank());
  Lookup lookup{Dims(index.shape())};
  for (int64_t dim : dimRange(0, table.rank())) {
    int64_t size = table.shape()[dim];
    if (index.rank() != table.rank() || (dim != axis && index.shape()[dim] > size))
      refuse("indices of the shape " + show(index.shape()) + " do not fit " + show(table.shape()));
    bool runsAlong = dim != axis && index.shape()[dim] == size;
    lookup.dims.push_back(runsAlong ? dim : -1);
    if (!runsAlong)
      lookup.indices.push_back(dim == axis ? toPositions(node, index, size)
                                           : Tensor::iota(node.builder, index.shape(), dim));
  }
  return lookup;
}

/// The last dimension of the indices lists positions along those that follow the batch's.
static Lookup lookUpSlices(Node &node, int64_t batchDims) {
  Tensor table = node.input(0), index = node.indices(1);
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
    lookup.indices.push_back(toPositions(node, column, table.shape()[batchDims + number])
                                 .broadcastLeading(lookup.rowShape));
  }
  llvm::append_range(lookup.dims, dimRange(last, std::ssize(lookup.rowShape)));
  return lookup;
}

/// Without a reduction, ONNX forbids naming an element twice, but PyTorch exports writes that do.
static Tensor scatterInto(Node &node, const Lookup &lookup) {
  Tensor table = node.input(0), updates = node.input(2);
  requireShape(updates, lookup.rowShape, "the tensor of updates");
  requireElement(updates, table.element());
  if (node.getChoice("reduction", {"none", "add"}) == "none")
    return table.make<ap::ScatterOp>(table.type(), table, updates, lookup.indices, lookup.dims);
  Type wide = table.element().isFloat() ? table.widened().element() : node.builder.getI64Type();
  Tensor sums = table.make<ap::ScatterAddOp>(table.type().clone(wide), updates.to(wide),
                                             lookup.indices, lookup.dims);
  return (table.to(wide) + sums).to(table.element());
}

void addIndexing(Lowerings &table) {
  table["Gather"] = lowerGather;
  table["GatherElements"] = [](Node &node) { return lookUpElements(node).gather(node.input(0)); };
  table["GatherND"] = [](Node &node) {
    return lookUpSlices(node, node.getInt("batch_dims", 0)).gather(node.input(0));
  };
  table["ScatterElements"] = [](Node &node) { return scatterInto(node, lookUpElements(node)); };
  table["ScatterND"] = [](Node &node) { return scatterInto(node, lookUpSlices(node, 0)); };
}

} // namespace autopar::onnx
