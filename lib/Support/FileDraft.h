#ifndef AUTOPAR_LIB_SUPPORT_FILEDRAFT_H
#define AUTOPAR_LIB_SUPPORT_FILEDRAFT_H

#include <cstdio>
#include <filesystem>
#include <memory>

namespace autopar {

/// A file's next contents, under a hidden name beside it. Its writer holds a lock on it, so a draft
/// without a lock is a killed writer's. It is removed unless it is published. Throws Error.
class FileDraft {
public:
  /// A symbolic link stays, and the file behind it is replaced.
  explicit FileDraft(std::string path);
  FileDraft(const FileDraft &) = delete;
  FileDraft &operator=(const FileDraft &) = delete;
  ~FileDraft();

  FILE *getStream() const { return stream.get(); }
  /// Gives the flushed draft the old file's permissions, and then its place, durably.
  void publish();

private:
  std::string path;
  std::filesystem::path target, draft;
  std::unique_ptr<FILE, int (*)(FILE *)> stream{nullptr, std::fclose};
};

} // namespace autopar

#endif // AUTOPAR_LIB_SUPPORT_FILEDRAFT_H
