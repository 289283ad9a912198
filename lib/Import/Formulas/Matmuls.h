#ifndef AUTOPAR_LIB_IMPORT_FORMULAS_MATMULS_H
#define AUTOPAR_LIB_IMPORT_FORMULAS_MATMULS_H

#include "Import/Support.h"

namespace autopar::importer {

/// NumPy's, which broadcasts batches and takes vectors. A transpose swaps the last two dimensions.
Tensor matmul(const Tensor &a, const Tensor &b, bool transposesA = false, bool transposesB = false);
Tensor einsum(std::string equation, ArrayRef<Tensor> inputs);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_FORMULAS_MATMULS_H
