#ifndef AUTOPAR_LIB_IMPORT_FORMULAS_INDEXING_H
#define AUTOPAR_LIB_IMPORT_FORMULAS_INDEXING_H

// Gathers and scatters. Indices are i64.

#include "Import/Entry.h"

namespace autopar::importer {

/// Indices may count from the end. Those that are known are checked now, and become iotas again
/// where they can, which shows the rules that the table can be split with them.
Tensor toPositions(EntryState &entry, const Tensor &index, int64_t size);

/// The `dims` and `indices` of an ap.gather or a scatter, and the shape of the indexed elements.
struct Lookup {
  Tensor gather(const Tensor &table) const {
    return table.make<ap::GatherOp>(table.type().clone(rowShape), table, indices, dims);
  }
  /// Unless it `adds`, the last of several writes to one element wins.
  Tensor scatter(const Tensor &table, const Tensor &updates, bool adds) const;

  Dims rowShape, dims;
  SmallVector<Value> indices;
};

/// The indices are positions along `dim`, and their dimensions take its place.
Lookup lookUpAlong(const Tensor &table, int64_t dim, const Tensor &index);
/// Each element of the indices gives its position along one axis, and keeps the others.
Lookup lookUpElements(EntryState &entry, const Tensor &table, const Tensor &index, int64_t axis);
/// The last dimension of the indices lists positions along those that follow the batch's.
Lookup lookUpSlices(EntryState &entry, const Tensor &table, const Tensor &index, int64_t batchDims);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_FORMULAS_INDEXING_H
