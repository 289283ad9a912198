#include "Claims.h"

#include "Folder.h"
#include "Manifest.h"
#include "autopar/Support/Paths.h"

#include <algorithm>
#include <fcntl.h>
#include <filesystem>

namespace autopar::checkpoint {
namespace {

/// A job that takes a new folder for each save must not run out of descriptors.
constexpr size_t mostLocks = 32;

/// The same with a slash at the end and without, whether the folder exists or not.
std::string getKey(const std::string &folder) {
  return std::filesystem::path(resolvePath(folder)) / "";
}

Descriptor openManifest(const std::string &folder, int64_t number) {
  std::string path = getPath(folder, number) + "/" + manifestName;
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
}

/// On a file system without locks this fails, and no job sees another's claims.
void claim(const Descriptor &manifest, int64_t number) {
  struct flock range = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = number, .l_len = 1};
  fcntl(manifest.get(), F_OFD_SETLK, &range);
}

/// A `length` of 0 has no end.
bool isLocked(const Descriptor &manifest, int64_t start, int64_t length) {
  struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
  return fcntl(manifest.get(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

std::set<int64_t> findUnclaimed(const std::string &folder, const std::vector<int64_t> &numbers) {
  std::set<int64_t> unclaimed(numbers.begin(), numbers.end());
  for (int64_t holder : numbers)
    if (Descriptor manifest = openManifest(folder, holder); isLocked(manifest, 0, 0))
      for (int64_t number : numbers)
        if (isLocked(manifest, number, 1))
          unclaimed.erase(number);
  return unclaimed;
}

} // namespace

Claims::~Claims() {
  for (const auto &[folder, manifest] : locks)
    release(manifest);
}

/// A forked child, such as a data loader's worker, shares the lock, so closing would not end it.
void Claims::release(const Descriptor &manifest) const {
  struct flock range = {.l_type = F_UNLCK, .l_whence = SEEK_SET, .l_start = 0, .l_len = 0};
  if (getpid() == owner)
    fcntl(manifest.get(), F_OFD_SETLK, &range);
}

void Claims::noteLoad(const std::string &folder) {
  if (std::string key = getKey(folder); !owned.contains(key) && !foundByLoad.contains(key))
    foundByLoad[key] = findUnclaimed(folder, listCheckpoints(folder));
}

const std::set<int64_t> &Claims::add(const std::string &folder, int64_t number) {
  std::string key = getKey(folder);
  std::vector<int64_t> others = listCheckpoints(folder);
  std::erase(others, number);
  auto [entry, isFirst] = owned.try_emplace(key);
  std::set<int64_t> &own = entry->second;
  std::erase_if(own, [&](int64_t old) { return !std::ranges::binary_search(others, old); });
  own.insert(number);

  // The new lock comes before the old one goes.
  Descriptor manifest = openManifest(folder, number);
  for (int64_t each : own)
    claim(manifest, each);
  for (const auto &[place, old] : locks)
    if (place == key)
      release(old);
  std::erase_if(locks, [&](const auto &lock) { return lock.first == key; });
  if (isFirst) {
    auto earlier = foundByLoad.extract(key);
    for (int64_t other : findUnclaimed(folder, others))
      if (!earlier || earlier.mapped().contains(other))
        claim(manifest, *own.insert(other).first);
  }
  locks.emplace_back(key, std::move(manifest));
  if (locks.size() > mostLocks) {
    release(locks.front().second);
    locks.pop_front();
  }
  return own;
}

} // namespace autopar::checkpoint
