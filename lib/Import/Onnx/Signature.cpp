#include "Signature.h"

#include "llvm/ADT/StringSet.h"

namespace autopar::onnx {

Inputs declareInputs(GraphProto &graph, const ImportOptions &options, SymbolTable &symbols,
                     std::string &note) {
  llvm::StringSet<> initializers;
  for (const TensorProto &tensor : graph.initializer())
    initializers.insert(tensor.name());
  InputDeclarer declarer(options, symbols);
  for (const ValueProto &input : graph.input()) {
    if (initializers.contains(input.name()))
      continue;
    auto getDeclared = [&] {
      const ValueProto::TensorType &type = input.type().tensor();
      require(type.has_shape(), "it is not a tensor of known rank");
      DeclaredType declared{getElementType(symbols.getOp()->getContext(), type.element())};
      for (const ValueProto::Dim &dim : type.shape().dim())
        declared.dims.push_back({dim.has_size() ? dim.size() : -1, dim.symbol()});
      return declared;
    };
    Dims shape = declarer.declare(input.name(), getDeclared, /*mayBeEmpty=*/true);
    if (const int64_t *zero = llvm::find(shape, 0); zero != shape.end()) {
      TensorProto &empty = *graph.add_initializer();
      empty.set_name(input.name());
      empty.set_data_type(input.type().tensor().element());
      empty.mutable_dims()->Add(shape.begin(), shape.end());
      note = "\nnote: the input " + cite(input.name()) + ": axis " +
             std::to_string(zero - shape.begin()) + " has the size 0";
    }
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
