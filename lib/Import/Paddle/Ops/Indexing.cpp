// Gathers and scatters.

#include "Import/Formulas/Indexing.h"
#include "Import/Formulas/Shapes.h"
#include "Import/Paddle/Node.h"

namespace autopar::paddle {

/// The padding row gives zeros, whatever it holds.
static Tensor lowerEmbedding(Node &node) {
  node.ignore("sparse");
  Tensor ids = node.indices("x"), table = node.floats("weight");
  require(table.rank() == 2, "its weight needs 2 dimensions");
  int64_t row = node.integer("padding_idx", -1);
  require(row >= -1 && row < table.shape()[0], "its padding_idx is out of range");
  Dims shape = replaceDim(table.shape(), 0, ids.shape());
  Tensor y = table.make<ap::EmbeddingOp>(table.type().clone(shape), table, ids, IntegerAttr());
  return row < 0
             ? y
             : where(ids.is(Predicate::Ne, static_cast<double>(row)).broadcastLeading(shape), y);
}

/// A column of indices counts as a list.
static Tensor getIndexList(Node &node) {
  Tensor index = node.indices("index");
  return index.rank() == 2 && index.shape()[1] == 1 ? index.reshape(sizeOf(index)) : index;
}

static Lookup findRows(Node &node, const Tensor &x) {
  int64_t dim = toDim(node.integer("axis", 0), x.rank());
  return lookUpAlong(x, dim, toPositions(node.entry, getIndexList(node), x.shape()[dim]));
}

static Lookup findElements(Node &node, const Tensor &x) {
  return lookUpElements(node.entry, x, node.indices("index"),
                        toDim(node.integer("axis", 1), x.rank()));
}

static Lookup findSlices(Node &node, const Tensor &x) {
  return lookUpSlices(node.entry, x, node.indices("index"), /*batchDims=*/0);
}

template <Lookup (*find)(Node &, const Tensor &)>
static Tensor lowerGather(Node &node) {
  Tensor x = node.input("x");
  return find(node, x).gather(x);
}

/// Without `overwrite`, the rows are cleared and their updates summed.
static Tensor lowerScatter(Node &node) {
  Tensor x = node.input("x"), updates = node.input("updates");
  Lookup rows = findRows(node, x);
  if (node.flag("overwrite", true))
    return rows.scatter(x, updates, /*adds=*/false);
  return rows.scatter(rows.scatter(x, updates.filled(0), /*adds=*/false), updates, /*adds=*/true);
}

static Tensor lowerPutAlongAxis(Node &node) {
  Tensor x = node.input("x");
  Lookup lookup = findElements(node, x);
  Tensor values = stretch(node.input("values"), lookup.rowShape);
  bool adds = node.choice("reduce", {"assign", "add"}) == "add";
  if (!node.flag("include_self", true) && adds)
    x = lookup.scatter(x, values.filled(0), /*adds=*/false);
  return lookup.scatter(x, values, adds);
}

static Tensor lowerIndexPut(Node &node) {
  Tensor x = node.input("x"), value = node.input("value").to(x.element());
  Tensors indices = node.list("indices");
  bool adds = node.flag("accumulate");
  require(!indices.empty(), "it has no indices");
  if (const Tensor &mask = indices[0]; indices.size() == 1 && mask.element().isInteger(1)) {
    require(
        sizeOf(value) == 1 && mask.shape() == x.shape().take_front(mask.rank()),
        "a mask must fit the tensor, and can be assigned only one number, since shapes are static");
    value = value.reshape({}).broadcastLeading(x.shape());
    return select(mask.broadcastLeading(x.shape()), adds ? x + value : value, x);
  }
  for (Tensor &index : indices) {
    require(!index.element().isFloat() && !index.element().isInteger(1),
            "its indices must be integers, or one mask");
    index = index.to(node.builder.getI64Type());
  }
  indices = unify(indices);
  Lookup lookup = lookUpSlices(node.entry, x, stack(indices, indices[0].rank()), /*batchDims=*/0);
  return lookup.scatter(x, stretch(value, lookup.rowShape), adds);
}

template <Lookup (*find)(Node &, const Tensor &)>
static Tensor lowerScatterAdd(Node &node) {
  Tensor x = node.input("x");
  return find(node, x).scatter(x, node.input("updates"), /*adds=*/true);
}

void addIndexing(Lowerings &table) {
  table["embedding"] = {"x weight", lowerEmbedding};
  table["gather"] = table["index_select"] = {"x index axis", lowerGather<findRows>};
  table["take_along_axis"] = table["index_sample"] = {"x index", lowerGather<findElements>};
  table["gather_nd"] = {"x index", lowerGather<findSlices>};
  table["scatter"] = {"x index updates", lowerScatter};
  table["scatter_nd_add"] = {"x index updates", lowerScatterAdd<findSlices>};
  table["index_add"] = {"x index updates", lowerScatterAdd<findRows>};
  table["put_along_axis"] = {"x index values", lowerPutAlongAxis};
  table["index_put"] = {"x indices value", lowerIndexPut};
}

} // namespace autopar::paddle
