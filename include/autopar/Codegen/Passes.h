#ifndef AUTOPAR_CODEGEN_PASSES_H
#define AUTOPAR_CODEGEN_PASSES_H

#include "autopar/Dialect/Dist.h"
#include "mlir/Pass/Pass.h"

namespace autopar {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "autopar/Codegen/Passes.h.inc"

} // namespace autopar

#endif // AUTOPAR_CODEGEN_PASSES_H
