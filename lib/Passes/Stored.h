#ifndef AUTOPAR_LIB_PASSES_STORED_H
#define AUTOPAR_LIB_PASSES_STORED_H

#include "autopar/Dialect/Ops.h"

namespace autopar {

/// An op with this attribute has its result computed in its place, and put in memory. Fusion would
/// otherwise add up a running total all at once, and keep every addend alive until then.
constexpr llvm::StringLiteral storedName = "ap.stored";

inline Tensor store(const Tensor &x) {
  Value(x).getDefiningOp()->setAttr(storedName, x.getBuilder().getUnitAttr());
  return x;
}

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_STORED_H
