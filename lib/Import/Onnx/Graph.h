#ifndef AUTOPAR_LIB_IMPORT_ONNX_GRAPH_H
#define AUTOPAR_LIB_IMPORT_ONNX_GRAPH_H

#include "Node.h"

namespace autopar::onnx {

/// Builds the ops of the model's graph, with functions, branches and loops resolved, and returns
/// its outputs. It goes on after a node that it refuses, so that its Error lists them all.
Tensors lowerGraph(const ModelProto &model, const llvm::StringMap<ap::GlobalOp> &inputs,
                   Entry &entry);

} // namespace autopar::onnx

#endif // AUTOPAR_LIB_IMPORT_ONNX_GRAPH_H
