#ifndef AUTOPAR_LIB_IMPORT_FORMULAS_SCANS_H
#define AUTOPAR_LIB_IMPORT_FORMULAS_SCANS_H

// Cumulative results and scatters for which the dialect has no op. Each takes a number of steps
// that is logarithmic in the length.

#include "Indexing.h"

namespace autopar::importer {

Tensor multiplyCumulatively(const Tensor &x, int64_t dim, bool isExclusive, bool reverses);
Tensor logSumExpCumulatively(const Tensor &x, int64_t dim);

/// Reduces each element of `table` with the updates that name it. `reduction` is "mean", "mul",
/// "max" or "min". Elements that tie for an extreme share its gradient evenly.
Tensor scatterReduced(const Lookup &lookup, const Tensor &table, const Tensor &updates,
                      StringRef reduction);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_FORMULAS_SCANS_H
