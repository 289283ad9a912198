// Gathers and scatters.

#include "Import/Formulas/Indexing.h"
#include "Import/Formulas/Scans.h"
#include "Import/Onnx/Node.h"

namespace autopar::onnx {

static Tensor lowerGather(Node &node) {
  Tensor x = node.any(0);
  int64_t dim = toDim(node.getInt("axis", 0), x.rank()), size = x.shape()[dim];
  Tensor index = toPositions(node.entry, node.indices(1), size);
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

static Lookup findElements(Node &node) {
  Tensor table = node.input(0);
  return lookUpElements(node.entry, table, node.indices(1),
                        toDim(node.getInt("axis", 0), table.rank()));
}

static Lookup findSlices(Node &node, int64_t batchDims) {
  return lookUpSlices(node.entry, node.input(0), node.indices(1), batchDims);
}

/// Without a reduction, ONNX forbids naming an element twice, but PyTorch exports writes that do.
static Tensor scatterInto(Node &node, const Lookup &lookup) {
  StringRef reduction = node.getChoice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction == "none" || reduction == "add")
    return lookup.scatter(node.input(0), node.input(2), reduction == "add");
  return scatterReduced(lookup, node.input(0), node.input(2), reduction);
}

static Tensor lowerReverseSequence(Node &node) {
  Tensor x = node.input(0);
  Dims axes = toDims({node.getInt("batch_axis", 1), node.getInt("time_axis", 0)}, x.rank());
  requireShape(node.indices(1), x.shape()[axes[0]], "the list of lengths");
  Tensor time = Tensor::iota(node.builder, x.shape(), axes[1]);
  Tensor length = node.indices(1).broadcast(x.shape(), axes[0]);
  Lookup lookup{Dims(x.shape()),
                dimRange(0, x.rank()),
                {select(time.is(Predicate::Lt, length), length - time - 1, time)}};
  lookup.dims[axes[1]] = -1;
  return lookup.gather(x);
}

void addIndexing(Lowerings &table) {
  table["Gather"] = lowerGather;
  table["GatherElements"] = [](Node &node) { return findElements(node).gather(node.input(0)); };
  table["GatherND"] = [](Node &node) {
    return findSlices(node, node.getInt("batch_dims", 0)).gather(node.input(0));
  };
  table["ScatterElements"] = [](Node &node) { return scatterInto(node, findElements(node)); };
  table["Scatter"] = table.lookup("ScatterElements");
  table["ReverseSequence"] = lowerReverseSequence;
  table["ScatterND"] = [](Node &node) { return scatterInto(node, findSlices(node, 0)); };
}

} // namespace autopar::onnx
