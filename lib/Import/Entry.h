#ifndef AUTOPAR_LIB_IMPORT_ENTRY_H
#define AUTOPAR_LIB_IMPORT_ENTRY_H

// What every importer does around the ops of its format.

#include "Folder.h"
#include "autopar-c/Runtime.h"
#include "llvm/ADT/MapVector.h"

#include <set>

namespace autopar::importer {

/// The state that the nodes of one entry share.
struct EntryState {
  /// Random f32 numbers: in [0, 1), or standard normal.
  Tensor drawUniform(ArrayRef<int64_t> shape);
  Tensor drawNormal(ArrayRef<int64_t> shape);
  /// Writes the buffers, and erases the ops that no output needs.
  void finish();

  TensorBuilder builder;
  Budget &budget;
  std::set<std::string> &warnings;
  /// If false, dropout and batch norm ignore their training mode.
  bool isTraining;

  Folder folder{budget};
  int64_t nextRandomId = 0;
  /// Whether evaluation needs an entry of its own.
  bool needsEvaluation = false;
  /// The buffers' new values.
  llvm::MapVector<ap::GlobalOp, Tensor> writes;
};

/// Verifies the ops that a node has built, so that the error can name that node.
class OpChecker {
public:
  explicit OpChecker(EntryState &entry);
  /// Returns null while the entry is empty.
  Operation *getLastOp() const;
  void checkAfter(Operation *last);

private:
  EntryState &entry;
  std::string diagnostic;
  ScopedDiagnosticHandler handler;
};

/// The nodes that were refused, by the name of their op.
class Failures {
public:
  void add(StringRef op, std::string line) { lines[op].push_back(std::move(line)); }
  /// Throws one Error that lists them all, if there are any. The format calls them `noun`.
  void report(StringRef noun) const;

private:
  llvm::MapVector<StringRef, std::vector<std::string>> lines;
};

/// The program's text, with locations.
std::string printVerified(ModuleOp module);
/// The view points into `name`, `bytes` and the context of `type`.
AutoparNamedTensor viewWeight(const char *name, RankedTensorType type, StringRef bytes);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_ENTRY_H
