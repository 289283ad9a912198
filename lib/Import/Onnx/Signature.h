#ifndef AUTOPAR_LIB_IMPORT_ONNX_SIGNATURE_H
#define AUTOPAR_LIB_IMPORT_ONNX_SIGNATURE_H

// The program's inputs and outputs.

#include "File.h"
#include "Import/Signature.h"

namespace autopar::onnx {

/// Declares the graph's inputs that no initializer supplies, with their dimensions bound.
/// One without elements, such as an empty cache, becomes an initializer. `note` then tells of it.
Inputs declareInputs(GraphProto &graph, const ImportOptions &options, SymbolTable &symbols,
                     std::string &note);

/// Returns the loss from an entry, or else all outputs. An attached loss adds `labels` to `inputs`.
void buildOutputs(const GraphProto &graph, const Tensors &outputs, const ImportOptions &options,
                  SymbolTable &symbols, Inputs &inputs);

} // namespace autopar::onnx

#endif // AUTOPAR_LIB_IMPORT_ONNX_SIGNATURE_H
