#ifndef AUTOPAR_TOOLS_RUN_TOKENFILE_H
#define AUTOPAR_TOOLS_RUN_TOKENFILE_H

#include "autopar/IO/Npy.h"
#include "autopar/Support/MappedFile.h"

#include <optional>

namespace autopar::run {

/// The token ids in a 1-D .npy file, an llm.c file, a Megatron data set or a flat binary file.
struct TokenFile {
  /// `type` is needed for a flat file, and must agree with any other. Throws Error.
  TokenFile(const std::string &path, std::optional<DLDataType> type);

  MappedFile file;
  Array tokens;
};

/// The file that holds the tokens and, if there is one, Megatron's index. `path` may be either, or
/// the prefix of both.
std::vector<std::string> listTokenFiles(const std::string &path);

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_TOKENFILE_H
