#include "FileDraft.h"

#include "autopar/Support/Descriptor.h"
#include "autopar/Support/Paths.h"
#include "autopar/Support/Text.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <random>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/xattr.h>
#include <unistd.h>

namespace autopar {
namespace {

namespace fs = std::filesystem;

/// A draft is called .autopar-draft-HOST-FILE-RANDOM, with hashes of the two names.
constexpr std::string_view prefix = ".autopar-draft-";

std::string hashName(const std::string &name) {
  return std::to_string(std::hash<std::string>()(name));
}

std::string hashHostName() {
  utsname system = {};
  uname(&system);
  return hashName(system.nodename);
}

/// Some network file systems keep locks to one node, so another node's draft of another file may
/// be in use although it looks free.
void removeAbandoned(const fs::path &folder, const std::string &host, const std::string &file) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (!name.starts_with(prefix))
      continue;
    std::vector<std::string_view> parts = split(std::string_view(name).substr(prefix.size()), '-');
    if (parts.size() != 3 || (parts[0] != host && parts[1] != file))
      continue;
    Descriptor draft(open(entry->path().c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (draft.get() >= 0 && flock(draft.get(), LOCK_SH | LOCK_NB) == 0)
      unlink(entry->path().c_str());
  }
}

bool copyPermissions(const fs::path &source, int target) {
  struct stat old = {};
  if (stat(source.c_str(), &old) != 0)
    return true;
  mode_t mode = old.st_mode & 07777;
  // Only root can keep another user's ownership. If the group changes, it gets no more rights than
  // everybody had.
  if (fchown(target, old.st_uid, old.st_gid) != 0 &&
      fchown(target, static_cast<uid_t>(-1), old.st_gid) != 0)
    mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  // With an access control list, the mode's bits for the group are only the list's mask.
  constexpr const char *listName = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  if (ssize_t size = getxattr(source.c_str(), listName, list.data(), list.size()); size <= 0)
    fremovexattr(target, listName);
  else if (fsetxattr(target, listName, list.data(), size, 0) != 0)
    return false;
  // Some file systems have no modes to set.
  return fchmod(target, mode) == 0 || errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS;
}

} // namespace

FileDraft::FileDraft(std::string given) : path(std::move(given)), target(resolvePath(path)) {
  std::string host = hashHostName(), file = hashName(target.filename());
  removeAbandoned(target.parent_path(), host, file);
  // The draft that replaces a private file must never be readable by others.
  mode_t mode = access(target.c_str(), F_OK) == 0 ? 0600 : 0666;
  std::string stem = std::string(prefix) + host + "-" + file + "-";
  // Until it is locked, another writer may take the draft for an abandoned one.
  do {
    draft = target.parent_path() / (stem + std::to_string(std::random_device()()));
    int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor < 0)
      failOnPath("write", path);
    stream.reset(fdopen(descriptor, "wb"));
    if (!stream) {
      close(descriptor);
      throw std::bad_alloc();
    }
    // On a file system without locks this fails, and so does every attempt to remove the draft.
    while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
    }
  } while (access(draft.c_str(), F_OK) != 0 && errno == ENOENT);
}

FileDraft::~FileDraft() {
  if (!draft.empty())
    unlink(draft.c_str());
}

void FileDraft::publish() {
  int descriptor = fileno(stream.get());
  if (!copyPermissions(target, descriptor) || fsync(descriptor) != 0 ||
      std::rename(draft.c_str(), target.c_str()) != 0)
    failOnPath("write", path);
  draft.clear();
  // The file is replaced by now, so a folder that cannot be synced is no failure.
  if (Descriptor folder(open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
      folder.get() >= 0)
    fsync(folder.get());
}

} // namespace autopar
