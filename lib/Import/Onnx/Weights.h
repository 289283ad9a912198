#ifndef AUTOPAR_LIB_IMPORT_ONNX_WEIGHTS_H
#define AUTOPAR_LIB_IMPORT_ONNX_WEIGHTS_H

#include "Import/Array.h"
#include "Torch.h"
#include "autopar/Import/Onnx.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"

namespace autopar::onnx {

/// Decides which of the file's tensors are the program's globals, and of what kind.
class Weights {
public:
  /// Declares the graph's own weights, in the file's order, before the program's @train.
  Weights(File &file, const ImportOptions &options, SymbolTable &symbols, Budget &budget);

  Tensor readInitializer(TensorBuilder &builder, const TensorProto &tensor);
  /// Reads a tensor from an attribute. Such a tensor is never trained.
  Tensor readConstant(TensorBuilder &builder, const TensorProto &tensor, StringRef name);

  /// Adds `name` as an alias, if `x` is a weight as stored and `name` looks like a parameter's.
  void addAlias(const Tensor &x, StringRef name);
  /// The value of a small weight that decides a shape. It is then no longer trained.
  std::optional<Array> fix(const Tensor &x);
  /// If `x` is a weight, makes it a buffer and returns it.
  ap::GlobalOp makeBuffer(const Tensor &x);

  bool areFromPyTorch() const;

  /// Once the entries are complete, lists the weights that they need.
  void finish(ImportedModel &model);

private:
  struct Stored {
    StringRef bytes;
    bool isFixed = false, isDerived = false;
  };

  bool isRequested(const TensorProto &tensor);
  /// Returns nothing for a tensor that should be a constant in the program's text.
  std::optional<ap::GlobalKind> classify(const TensorProto &tensor);
  ap::GlobalOp declare(const TensorProto &tensor, ap::GlobalKind kind, StringRef name);
  ap::GlobalOp findGlobal(const Tensor &x) const;

  File &file;
  const ImportOptions &options;
  SymbolTable &symbols;
  Budget &budget;
  MLIRContext *context;
  TorchNotes notes;
  /// The op before which new globals are inserted.
  ap::EntryOp end;
  DenseMap<const TensorProto *, ap::GlobalOp> globals;
  llvm::MapVector<ap::GlobalOp, Stored> stored;
  llvm::StringSet<> names, matchedPatterns;
  /// The names of quantized tensors and their scales, which train only if they are asked for.
  llvm::StringSet<> quantized;
  int64_t renamed = 0;
};

} // namespace autopar::onnx

#endif // AUTOPAR_LIB_IMPORT_ONNX_WEIGHTS_H
