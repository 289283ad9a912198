#ifndef AUTOPAR_LIB_IMPORT_SIGNATURE_H
#define AUTOPAR_LIB_IMPORT_SIGNATURE_H

// The program's inputs and outputs.

#include "Support.h"
#include "autopar/Import/Model.h"

#include <set>

namespace autopar::importer {

using Inputs = llvm::StringMap<ap::GlobalOp>;

/// An input's type as the file gives it.
struct DeclaredType {
  struct Dim {
    /// Negative for a symbolic dimension, which may have a name.
    int64_t size;
    StringRef symbol;
  };
  Type element;
  SmallVector<Dim> dims;
};

/// Declares inputs, with their symbolic dimensions bound by the options.
class InputDeclarer {
public:
  InputDeclarer(const ImportOptions &options, SymbolTable &symbols)
      : options(options), symbols(symbols) {}

  /// An Error of `getType` gains the input's name. If it `mayBeEmpty`, an input without elements is
  /// left out of the program. Returns the input's shape.
  Dims declare(StringRef name, function_ref<DeclaredType()> getType, bool mayBeEmpty = false);
  /// Refuses dimensions without a size, and sizes without a dimension.
  Inputs finish();

private:
  const ImportOptions &options;
  SymbolTable &symbols;
  Inputs inputs;
  std::set<std::string> symbolic, unbound;
};

void checkLossOptions(const ImportOptions &options);
/// Returns the loss from an entry, or else all outputs. An attached loss adds `labels` to `inputs`.
void buildOutputs(ArrayRef<std::string> names, const Tensors &outputs, const ImportOptions &options,
                  SymbolTable &symbols, Inputs &inputs);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_SIGNATURE_H
