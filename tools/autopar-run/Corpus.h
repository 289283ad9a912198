#ifndef AUTOPAR_TOOLS_RUN_CORPUS_H
#define AUTOPAR_TOOLS_RUN_CORPUS_H

#include "TokenFile.h"

namespace autopar::run {

/// The token files that `items` name, in order. An item is a file, a folder or a pattern. Throws
/// Error if a folder or a pattern gives none.
std::vector<std::string> findTokenFiles(const std::vector<std::string> &items);

/// One of `others` that is one of `paths` too, under any spelling or link; or "".
std::string findCommonFile(const std::vector<std::string> &paths,
                           const std::vector<std::string> &others);

/// Token files, read one after the other as one stream. They are mapped, and none stays open.
class Corpus {
public:
  /// `paths` is not empty. Throws Error, also if two files hold different types.
  Corpus(const std::vector<std::string> &paths, std::optional<DLDataType> type);

  DLDataType getType() const { return files.front().tokens.type; }
  int64_t getNumTokens() const { return ends.back() / (getType().bits / 8); }
  /// The file's path, or the first and the last of several.
  const std::string &getName() const { return name; }

  /// Copies bytes of the stream, which may lie in several files.
  void read(int64_t begin, std::span<std::byte> target) const;
  /// The sizes and a checksum, in words, and nothing about paths.
  std::string describe() const;

private:
  std::vector<TokenFile> files;
  /// Where each file ends in the stream, in bytes.
  std::vector<int64_t> ends;
  std::string name;
};

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_CORPUS_H
