#ifndef AUTOPAR_LIB_IMPORT_PADDLE_SAVED_H
#define AUTOPAR_LIB_IMPORT_PADDLE_SAVED_H

#include "Graph.h"
#include "llvm/Support/MemoryBuffer.h"

namespace autopar::paddle {

/// A program and the files beside it, which stay mapped as long as this object.
class Saved {
public:
  /// Throws an Error that names the file at fault.
  explicit Saved(const std::string &path);

  /// Calls `read` with the bytes of the prefix's file, and returns false if there is none.
  bool readBeside(StringRef suffix, function_ref<void(StringRef, Graph &)> read);
  /// The bytes of a file that has been read, or null.
  const llvm::MemoryBuffer *findFile(StringRef suffix) const;
  StringRef getProgramSuffix() const { return programSuffix; }
  /// The files of the prefix, also those that have not been read.
  std::vector<std::string> getPaths() const;

  MLIRContext context{MLIRContext::Threading::DISABLED};
  Graph graph;
  std::string prefix;
  /// Whether the weights came from a .pdiparams file, or need none.
  bool hasRecords = false;

private:
  std::string programSuffix;
  std::map<std::string, std::unique_ptr<llvm::MemoryBuffer>, std::less<>> files;
};

/// The suffix of a file that belongs to a saved program, or "".
StringRef findSuffix(StringRef path);

} // namespace autopar::paddle

#endif // AUTOPAR_LIB_IMPORT_PADDLE_SAVED_H
