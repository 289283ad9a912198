#include "Recognize.h"

#include "Reader.h"

#include <filesystem>
#include <unistd.h>

namespace autopar::checkpoint {
namespace {

namespace fs = std::filesystem;

/// The file that names the job in a checkpoint that was uploaded to a URL.
constexpr std::string_view jobPrefix = ".autopar-job-";

bool isNumber(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

bool isRankFileName(std::string_view name) {
  constexpr std::string_view start = "rank-", end = ".safetensors";
  return name.starts_with(start) && name.ends_with(end) &&
         isNumber(name.substr(start.size(), name.size() - start.size() - end.size()));
}

/// "" if the file cannot be read.
std::string readStart(const fs::path &path) {
  try {
    return std::string(MappedFile(path).getBytes().substr(0, 4096));
  } catch (const Error &) {
    return "";
  }
}

/// A piece's key is its tensor's name, "#" and a number. The file may be cut short.
bool startsWithPiece(const fs::path &path) {
  std::string start = readStart(path);
  size_t end = start.find(R"(":{"data_offsets")"), mark = start.rfind('#', end);
  return end != start.npos && mark != start.npos &&
         isNumber(std::string_view(start).substr(mark + 1, end - mark - 1));
}

/// Whether it is there, but what it holds cannot be known.
bool isOutOfReach(const std::string &folder, const std::string &manifest) {
  std::error_code ignored;
  if (fs::is_symlink(folder, ignored) && !fs::exists(folder, ignored))
    return true;
  return access(manifest.c_str(), R_OK) != 0 && errno != ENOENT && errno != ENOTDIR;
}

} // namespace

bool isOwnFileName(const std::string &name) {
  return name == manifestName || isRankFileName(name) || name.starts_with(jobPrefix);
}

bool isCheckpoint(const std::string &path) {
  std::string manifest = path + "/" + manifestName, start = readStart(manifest);
  std::erase_if(start, [](unsigned char letter) { return letter <= ' '; });
  if (start.starts_with(R"({"format":"autoparcheckpoint")") || isOutOfReach(path, manifest))
    return true;
  // The manifest may be what is damaged. A crash may leave all files blank.
  std::error_code error;
  bool isBlank = start.empty() && fs::is_regular_file(manifest, error);
  for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (name.starts_with(jobPrefix) ||
        (isRankFileName(name) && (isBlank || startsWithPiece(entry->path()))))
      return true;
  }
  return false;
}

bool isComplete(const std::string &path) {
  std::error_code error;
  try {
    Reader reader(path);
    return !fs::is_symlink(path, error) &&
           std::ranges::all_of(reader.getManifest().fileSizes, [&](const auto &file) {
             return std::cmp_equal(fs::file_size(path + "/" + file.first, error), file.second);
           });
  } catch (const Damage &) {
    return false;
  }
}

} // namespace autopar::checkpoint
