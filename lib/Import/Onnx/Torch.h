#ifndef AUTOPAR_LIB_IMPORT_ONNX_TORCH_H
#define AUTOPAR_LIB_IMPORT_ONNX_TORCH_H

// Reads the metadata that PyTorch's exporters leave about the original model.

#include "File.h"

#include <set>

namespace autopar::onnx {

/// The node's module and source line, as far as the file has them.
std::optional<Location> findLocation(MLIRContext *context, const NodeProto &node);

/// If the node stands for a call of that ATen op, the arguments as Python prints them.
SmallVector<StringRef> getAtenArguments(const NodeProto &node, StringRef op);

enum class Origin : uint8_t {
  /// The file does not say.
  Unknown,
  Parameter,
  Buffer,
  /// The exporter computed it from parameters.
  Derived,
  /// Anything else that is not in the state dictionary, such as a mask.
  Constant,
};

class TorchNotes {
public:
  explicit TorchNotes(const ModelProto &model);

  /// The exporter's optimizer stores small `Linear` weights transposed under new names, and merges
  /// initializers that happen to be equal. This edits the graph to undo both.
  void restoreWeights(File &file, MLIRContext *context, Budget &budget);
  Origin getOrigin(StringRef initializer) const;
  /// Parameters that nodes once used, and of which the file has no trace.
  const std::set<std::string> &getLost() const { return lost; }
  /// Whether a node once read the result of a `detach()`, and now reads that call's operand.
  bool hasLostDetach() const { return lostDetach; }

private:
  /// The state dictionary's name for each argument of the node's ATen op that has one, or "".
  SmallVector<StringRef> getArguments(const NodeProto &node) const;

  llvm::StringMap<Origin> origins;
  llvm::StringMap<StringRef> placeholders;
  std::set<std::string> lost;
  bool hasSignature = false;
  bool lostDetach = false;
};

} // namespace autopar::onnx

#endif // AUTOPAR_LIB_IMPORT_ONNX_TORCH_H
