#include "Folder.h"

#include "Manifest.h"
#include "Recognize.h"
#include "autopar/Runtime/Checkpoint/Paths.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Paths.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <fcntl.h>
#include <filesystem>
#include <random>
#include <sys/file.h>
#include <sys/stat.h>

namespace autopar::checkpoint {
namespace {

namespace fs = std::filesystem;

/// Starts the name of a checkpoint that is not yet, or no longer, complete.
constexpr const char *hiddenPrefix = ".autopar-partial-";
/// Numbers have at most 18 digits.
constexpr int64_t numberLimit = 1'000'000'000'000'000'000;

Descriptor openFolder(const std::string &path) {
  Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.get() < 0)
    failOnPath("open the folder", path);
  return folder;
}

void syncFolder(const std::string &path) {
  Descriptor folder = openFolder(path);
  // Some file systems have no way to sync a folder.
  if (fsync(folder.get()) != 0 && errno != EINVAL)
    failOnPath("sync", path);
}

/// A new folder is durable only once its parent is synced.
void makeFolders(const fs::path &path) {
  std::error_code error;
  if (fs::exists(path, error))
    return;
  fs::path parent = path.has_parent_path() ? path.parent_path() : ".";
  if (parent != path)
    makeFolders(parent);
  if (mkdir(path.c_str(), 0777) != 0 && errno != EEXIST)
    failOnPath("make the folder", path);
  syncFolder(parent);
}

void renameFolder(const std::string &from, const std::string &to) {
  if (std::rename(from.c_str(), to.c_str()) != 0)
    failOnPath("rename", from);
}

/// What cannot be removed now is hidden, and the next save tries again.
void discard(const std::string &path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

/// The checkpoint that would have this name, or -1.
int64_t parseNumber(const std::string &name) {
  int64_t number = parseInRange<int64_t>(name, 0, numberLimit - 1).value_or(-1);
  return std::to_string(number) == name ? number : -1;
}

} // namespace

std::vector<std::string> listFolder(const std::string &folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error))
    names.push_back(entry->path().filename());
  if (error && error != std::errc::no_such_file_or_directory)
    failOnPath("list", folder, error.value());
  return names;
}

std::vector<int64_t> listCheckpoints(const std::string &folder) {
  std::vector<int64_t> numbers;
  for (const std::string &name : listFolder(folder))
    if (int64_t number = parseNumber(name); number >= 0 && isCheckpoint(getPath(folder, number)))
      numbers.push_back(number);
  std::ranges::sort(numbers);
  return numbers;
}

std::string getPath(const std::string &folder, int64_t number) {
  return fs::path(folder) / std::to_string(number);
}

Draft::Draft(std::string path) : folder(std::move(path)) {
  makeFolders(folder);
  lock = openFolder(folder);
  // A file system that has no locks gives another error, and the save goes on without one.
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw Error("another save into " + quote(folder) +
                " is under way; give each job its own folder");
  for (const std::string &leftover : listFolder(folder))
    if (leftover.starts_with(hiddenPrefix))
      discard(folder + "/" + leftover);
  if (std::vector<int64_t> numbers = listCheckpoints(folder); !numbers.empty())
    number = numbers.back() + 1;
  for (std::error_code absent; fs::exists(fs::symlink_status(getPath(folder, number), absent));)
    ++number;
  if (number >= numberLimit)
    throw Error(quote(folder) + " holds the highest number that a checkpoint can have");
  // The random part keeps the surviving ranks of a killed job from writing into this draft.
  name = hiddenPrefix + std::to_string(number) + "-" + std::to_string(std::random_device()());
  if (std::string draft = folder + "/" + name; mkdir(draft.c_str(), 0777) != 0)
    failOnPath("make the folder", draft);
}

Draft::~Draft() {
  if (!isAbandoned)
    discard(folder + "/" + name);
  // A child that was forked meanwhile shares the lock, so closing alone would not release it.
  flock(lock.get(), LOCK_UN);
}

void Draft::publish(int keepLast, Claims &claims) {
  syncFolder(folder + "/" + name);
  renameFolder(folder + "/" + name, getPath(folder, number));
  syncFolder(folder);
  try {
    if (const std::set<int64_t> &own = claims.add(folder, number); keepLast > 0)
      prune(own, keepLast);
  } catch (const Error &error) {
    throw Error("checkpoint " + std::to_string(number) +
                " is saved, but older ones remain: " + error.what());
  }
}

void Draft::abandon() {
  isAbandoned = true;
  std::error_code error;
  for (fs::directory_iterator entry(folder + "/" + name, error);
       !error && entry != fs::directory_iterator(); entry.increment(error))
    if (isOwnFileName(entry->path().filename()))
      discard(entry->path());
}

void Draft::prune(const std::set<int64_t> &own, int keepLast) const {
  // A damaged one is no substitute for an older one, and may be of use to whoever looks into it.
  std::vector<int64_t> numbers;
  std::ranges::copy_if(own, std::back_inserter(numbers),
                       [&](int64_t each) { return isComplete(getPath(folder, each)); });
  for (int64_t i = 0; i < std::ssize(numbers) - keepLast; ++i)
    remove(numbers[i]);
}

void Draft::remove(int64_t old) const {
  std::string path = getPath(folder, old);
  std::vector<std::string> names = listFolder(path);
  if (std::ranges::all_of(names, isOwnFileName)) {
    // Hidden first, so that no half-removed checkpoint is ever visible.
    std::string hidden = folder + "/" + name + "-old-" + std::to_string(old);
    renameFolder(path, hidden);
    syncFolder(folder);
    discard(hidden);
    return;
  }
  // What the user has put there stays.
  if (unlink((path + "/" + manifestName).c_str()) != 0)
    failOnPath("remove the manifest of", path);
  syncFolder(path);
  for (const std::string &file : names)
    if (isOwnFileName(file))
      unlink((fs::path(path) / file).c_str());
}

} // namespace autopar::checkpoint

void autopar::requireOutsideCheckpoints(const std::string &role, const std::string &path,
                                        const std::string &folder) {
  namespace fs = std::filesystem;
  if (path.empty() || folder.empty())
    return;
  fs::path file = resolvePath(path), root = fs::path(resolvePath(folder)) / "";
  auto isNumberedFolder = [&](const fs::path &each) {
    return each.parent_path() / "" == root && checkpoint::parseNumber(each.filename()) >= 0;
  };
  if (checkpoint::isOwnFileName(file.filename()) && isNumberedFolder(file.parent_path()))
    throw Error(role + " " + quote(path) + " would overwrite a file of a checkpoint in " +
                quote(folder) + "; give each output its own file");
  if (isNumberedFolder(file))
    throw Error(role + " " + quote(path) + " has the name of a checkpoint in " + quote(folder) +
                "; give each output its own file");
}

void autopar::checkCheckpointFolder(const std::string &folder) {
  if (folder.empty())
    throw Error("the checkpoint folder's path is empty");
  // One slash is enough, since libraries for paths make one of two.
  if (size_t slash = folder.find('/');
      slash != folder.npos && slash > 0 && folder[slash - 1] == ':')
    throw Error(quote(folder) + " would be a local folder, but looks like a URL; mount the store, "
                                "or in Python, give the URL as a string");
}
