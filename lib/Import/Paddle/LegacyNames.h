#ifndef AUTOPAR_LIB_IMPORT_PADDLE_LEGACYNAMES_H
#define AUTOPAR_LIB_IMPORT_PADDLE_LEGACYNAMES_H

#include "Graph.h"
#include "llvm/ADT/StringMap.h"

namespace autopar::paddle {

/// How an op of Paddle 2 reads in PIR's words.
class Translation {
public:
  explicit Translation(StringRef legacyName);

  StringRef getName() const { return name; }
  /// The name of an input slot or an attribute.
  std::string rename(StringRef word) const;
  /// The output slots, in the order of PIR's results. If there are none, the op has one result.
  SmallVector<StringRef> getResults() const;

private:
  StringRef name, renamings, results;
};

} // namespace autopar::paddle

#endif // AUTOPAR_LIB_IMPORT_PADDLE_LEGACYNAMES_H
