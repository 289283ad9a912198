#ifndef AUTOPAR_LIB_PASSES_LOSSBLOCKS_H
#define AUTOPAR_LIB_PASSES_LOSSBLOCKS_H

#include "llvm/ADT/StringRef.h"

namespace autopar {

/// The number of the block of tokens that an op of a head or its loss works on. After
/// --ap-interleave-loss only the matmuls that read a block's values have it.
constexpr llvm::StringLiteral lossBlockName = "ap.loss_block";

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_LOSSBLOCKS_H
