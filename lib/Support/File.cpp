#include "autopar/Core/File.h"

#include "FileDraft.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Paths.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <sys/stat.h>
#include <system_error>

namespace autopar {

using Stream = std::unique_ptr<FILE, int (*)(FILE *)>;

static Stream openStream(const std::string &path, const char *mode) {
  return {std::fopen(path.c_str(), mode), std::fclose};
}

std::string readFile(const std::string &path, int64_t maxBytes) {
  Stream file = openStream(path, "rbe");
  struct stat status = {};
  if (!file || fstat(fileno(file.get()), &status) != 0)
    failOnPath("read", path);
  if (S_ISCHR(status.st_mode))
    maxBytes = std::min(maxBytes, maxSettingsBytes);
  auto requireRoom = [&](int64_t size) {
    if (size > maxBytes)
      throw Error("cannot read " + quote(path) + ": it is larger than the limit of " +
                  std::to_string(maxBytes >> 20) + " MiB");
  };
  requireRoom(status.st_size);
  std::string bytes;
  std::string block(size_t{1} << 16, '\0');
  while (!std::feof(file.get())) {
    bytes.append(block, 0, std::fread(block.data(), 1, block.size(), file.get()));
    if (std::ferror(file.get()))
      failOnPath("read", path);
    requireRoom(std::ssize(bytes));
  }
  return bytes;
}

static void writeAll(FILE *file, const std::string &path,
                     const std::function<void(const Append &)> &produce) {
  produce([&](std::string_view bytes) {
    if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size())
      failOnPath("write", path);
  });
  if (std::fflush(file) != 0)
    failOnPath("write", path);
}

void writeFile(const std::string &path, std::string_view bytes) {
  streamFile(path, [&](const Append &append) { append(bytes); });
}

void streamFile(const std::string &path, const std::function<void(const Append &)> &produce) {
  // Renaming onto a device or a pipe would replace it.
  struct stat status = {};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    Stream file = openStream(path, "wbe");
    if (!file)
      failOnPath("write", path);
    writeAll(file.get(), path, produce);
    return;
  }

  FileDraft draft(path);
  writeAll(draft.getStream(), path, produce);
  draft.publish();
}

} // namespace autopar
