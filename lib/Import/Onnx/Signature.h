#ifndef AUTOPAR_LIB_IMPORT_ONNX_SIGNATURE_H
#define AUTOPAR_LIB_IMPORT_ONNX_SIGNATURE_H

// The program's inputs and outputs.

#include "File.h"
#include "autopar/Import/Onnx.h"

namespace autopar::onnx {

using Inputs = llvm::StringMap<ap::GlobalOp>;

/// Declares the graph's inputs that no initializer supplies, with their dimensions bound.
Inputs declareInputs(const GraphProto &graph, const OnnxOptions &options, SymbolTable &symbols);

/// Returns the loss from an entry, or else all outputs. An attached loss adds `labels` to `inputs`.
void buildOutputs(const GraphProto &graph, const Tensors &outputs, const OnnxOptions &options,
                  SymbolTable &symbols, Inputs &inputs);

} // namespace autopar::onnx

#endif // AUTOPAR_LIB_IMPORT_ONNX_SIGNATURE_H
