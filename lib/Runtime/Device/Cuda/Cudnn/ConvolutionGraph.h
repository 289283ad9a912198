#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_CONVOLUTIONGRAPH_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_CONVOLUTIONGRAPH_H

#include "Graph.h"

namespace autopar::cudnn {

/// Adds a call of "convolve" to an empty graph. The index of each tensor's address is its
/// Convolution::Part. Throws Error if the call is malformed.
void addConvolution(Graph &graph, const proto::LibraryCall &call);

} // namespace autopar::cudnn

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_CUDNN_CONVOLUTIONGRAPH_H
