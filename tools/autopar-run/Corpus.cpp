#include "Corpus.h"

#include "Dataset.h"
#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Paths.h"
#include "autopar/Support/Text.h"

#include <filesystem>
#include <fstream>
#include <glob.h>
#include <set>
#include <sys/stat.h>

namespace autopar::run {
namespace {

std::vector<std::string> listCorpusFolder(const std::string &folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    if (std::string name = entry->path().filename();
        !name.starts_with('.') && (name.ends_with(".bin") || name.ends_with(".npy")))
      paths.push_back(entry->path());
  if (error)
    failOnPath("list", folder, error.value());
  if (paths.empty())
    throw Error("the folder " + quote(folder) + " has no .bin or .npy file; for other names or " +
                "for folders inside it, give a pattern such as " + quote(folder + "/*/*"));
  return paths;
}

/// A folder that cannot be read would silently leave its files out.
int stopsMatching(const char *, int code) { return code != ENOENT && code != ENOTDIR ? 1 : 0; }

std::vector<std::string> listMatches(const std::string &pattern) {
  glob_t found{};
  int status = glob(pattern.c_str(), GLOB_NOSORT, stopsMatching, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  if (status == GLOB_NOMATCH)
    throw Error("no file matches " + quote(pattern));
  if (status != 0)
    throw Error("cannot list a folder in which " + quote(pattern) + " may match");
  return paths;
}

std::vector<std::string> expandItem(const std::string &item) {
  std::error_code absent;
  // Megatron's prefix may also be the name of a folder.
  std::string file = listTokenFiles(item).front();
  if (std::filesystem::is_directory(file, absent))
    return listCorpusFolder(item);
  if (item.find_first_of("*?[") != std::string::npos && !std::filesystem::exists(file, absent))
    return listMatches(item);
  return {item};
}

/// Past the system's limit on mappings, any later allocation could fail.
void requireMappings(int64_t numFiles) {
  int64_t limit = 0;
  if (std::ifstream("/proc/sys/vm/max_map_count") >> limit && numFiles > limit / 2)
    throw Error("the corpus has " + std::to_string(numFiles) + " files, but at most " +
                std::to_string(limit / 2) +
                " are mapped at once; join some, or raise the system's vm.max_map_count to " +
                std::to_string(2 * numFiles));
}

} // namespace

std::vector<std::string> findTokenFiles(const std::vector<std::string> &items) {
  std::vector<std::string> paths;
  for (const std::string &item : items) {
    std::vector<std::string> found = expandItem(item);
    std::ranges::sort(found);
    paths.insert(paths.end(), found.begin(), found.end());
  }
  // A pattern may match both of Megatron's files, which hold the tokens once.
  std::set<std::string> all(paths.begin(), paths.end());
  std::erase_if(paths, [&](const std::string &path) {
    return path.ends_with(".idx") && all.contains(path.substr(0, path.rfind('.')) + ".bin");
  });
  return paths;
}

std::string findCommonFile(const std::vector<std::string> &paths,
                           const std::vector<std::string> &others) {
  std::map<std::pair<dev_t, ino_t>, std::string> wanted;
  struct stat status{};
  for (const std::string &path : others)
    if (stat(listTokenFiles(path).front().c_str(), &status) == 0)
      wanted.try_emplace({status.st_dev, status.st_ino}, path);
  if (wanted.empty())
    return "";
  for (const std::string &path : paths)
    if (stat(listTokenFiles(path).front().c_str(), &status) == 0 &&
        wanted.contains({status.st_dev, status.st_ino}))
      return wanted[{status.st_dev, status.st_ino}];
  return "";
}

Corpus::Corpus(const std::vector<std::string> &paths, std::optional<DLDataType> type)
    : name(paths.size() == 1 ? paths.front() : paths.front() + " to " + paths.back()) {
  requireMappings(std::ssize(paths));
  files.reserve(paths.size());
  int64_t end = 0;
  for (const std::string &path : paths) {
    const Array &tokens = files.emplace_back(path, type).tokens;
    if (!isSameType(tokens.type, getType()))
      throw Error(path + ": it holds " + autopar::getName(tokens.type) + ", but " +
                  quote(paths.front()) + " holds " + autopar::getName(getType()) +
                  "; all files of a corpus need one type");
    ends.push_back(end += std::ssize(tokens.data));
  }
}

void Corpus::read(int64_t begin, std::span<std::byte> target) const {
  for (size_t i = std::ranges::upper_bound(ends, begin) - ends.begin(); !target.empty(); ++i) {
    std::span<const std::byte> rest = files.at(i).tokens.data.last(ends[i] - begin);
    size_t count = std::min(rest.size(), target.size());
    std::copy_n(rest.begin(), count, target.begin());
    target = target.subspan(count);
    begin = ends[i];
  }
}

std::string Corpus::describe() const {
  std::string summary = hashBlocks(std::bind_front(&Corpus::read, this), ends.back());
  // The blocks miss most files of a large corpus. A file's start is on the page of its header.
  constexpr size_t startBytes = 512;
  for (const TokenFile &file : files) {
    std::span<const std::byte> bytes = file.tokens.data;
    summary += " " + std::to_string(bytes.size()) + ":" +
               std::to_string(getChecksum({reinterpret_cast<const char *>(bytes.data()),
                                           std::min(bytes.size(), startBytes)}));
  }
  return std::to_string(getNumTokens()) + " " + autopar::getName(getType()) + " tokens" +
         (files.size() > 1 ? " in " + std::to_string(files.size()) + " files" : "") +
         " with checksum " + std::to_string(getChecksum(summary));
}

} // namespace autopar::run
