#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_ATTENTIONGRAPH_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_ATTENTIONGRAPH_H

#include "Graph.h"
#include "autopar/Executable/FusedAttentionCall.h"

namespace autopar::cudnn {

/// Adds the operations of cuDNN's fused attention, or of its gradient, to an empty graph. The index
/// of each tensor's address is its Operand. Throws an Error that says why if cuDNN is known to
/// refuse the call, or to get it wrong.
void addAttention(Graph &graph, const FusedAttentionCall &op);

} // namespace autopar::cudnn

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_ATTENTIONGRAPH_H
