#include "Signature.h"

#include "llvm/ADT/StringSet.h"

namespace autopar::onnx {

Inputs declareInputs(const GraphProto &graph, const ImportOptions &options, SymbolTable &symbols) {
  llvm::StringSet<> initializers;
  for (const TensorProto &tensor : graph.initializer())
    initializers.insert(tensor.name());
  InputDeclarer declarer(options, symbols);
  for (const ValueProto &input : graph.input()) {
    if (initializers.contains(input.name()))
      continue;
    declarer.declare(input.name(), [&] {
      const ValueProto::TensorType &type = input.type().tensor();
      require(type.has_shape(), "it is not a tensor of known rank");
      DeclaredType declared{getElementType(symbols.getOp()->getContext(), type.element())};
      for (const ValueProto::Dim &dim : type.shape().dim())
        declared.dims.push_back({dim.has_size() ? dim.size() : -1, dim.symbol()});
      return declared;
    });
  }
  return declarer.finish();
}

void buildOutputs(const GraphProto &graph, const Tensors &outputs, const ImportOptions &options,
                  SymbolTable &symbols, Inputs &inputs) {
  std::vector<std::string> names;
  for (const ValueProto &output : graph.output())
    names.push_back(output.name());
  importer::buildOutputs(names, outputs, options, symbols, inputs);
}

} // namespace autopar::onnx
