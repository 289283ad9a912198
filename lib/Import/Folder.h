#ifndef AUTOPAR_LIB_IMPORT_FOLDER_H
#define AUTOPAR_LIB_IMPORT_FOLDER_H

#include "Array.h"

namespace autopar::importer {

/// Computes values that depend on no input or weight. Shape arithmetic becomes ordinary `ap` ops,
/// which are folded only when a node needs their value, and are erased once unused. So this class
/// knows the few primitives instead of a format's many ops, and masks and ranges stay formulas.
class Folder {
public:
  explicit Folder(Budget &budget) : budget(budget) {}

  /// Returns null if the value is not known, or is too large.
  const Array *find(Value value);
  /// Says why `find` gave null.
  std::string explain(Value value) const;

private:
  struct Outcome {
    std::unique_ptr<Array> array;
    /// Without an array, the op that could not be folded.
    Operation *obstacle = nullptr;
  };

  bool foldComposite(CompositeOp op, Array &result);
  bool isAffordable(Value value) const;

  Budget &budget;
  int64_t elementsLeft = 1 << 22;
  DenseMap<Value, Outcome> outcomes;
};

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_FOLDER_H
