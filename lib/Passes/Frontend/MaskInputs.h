#ifndef AUTOPAR_LIB_PASSES_FRONTEND_MASKINPUTS_H
#define AUTOPAR_LIB_PASSES_FRONTEND_MASKINPUTS_H

#include "autopar/Dialect/Ops.h"

namespace autopar {

/// Replaces inputs of a canonical attention's mask by constants and iotas, where that provably
/// leaves the mask as it is. Later passes then see which terms are causal, whatever collectives
/// come between the inputs and the op. Returns whether it replaced any.
bool simplifyMaskInputs(ap::AttentionOp op);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_FRONTEND_MASKINPUTS_H
