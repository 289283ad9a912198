#include "Recognize.h"

#include "Reader.h"

#include <filesystem>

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

bool startsAsManifest(const std::string &path) {
  try {
    std::string start(MappedFile(path).getBytes().substr(0, 64));
    std::erase_if(start, [](unsigned char letter) { return letter <= ' '; });
    return start.starts_with(R"({"format":"autoparcheckpoint")");
  } catch (const Error &) {
    return false;
  }
}

/// A piece's key is its tensor's name, "#" and a number.
bool holdsPieces(const std::string &path) {
  try {
    SafetensorsFile file(path);
    return !file.getTensors().empty() &&
           std::ranges::all_of(file.getTensors(), [](const NamedTensor &tensor) {
             std::string_view key = tensor.name;
             size_t mark = key.rfind('#');
             return mark != std::string_view::npos && isNumber(key.substr(mark + 1));
           });
  } catch (const Error &) {
    return false;
  }
}

} // namespace

bool isOwnFileName(const std::string &name) {
  return name == manifestName || isRankFileName(name) || name.starts_with(jobPrefix);
}

bool isCheckpoint(const std::string &path) {
  if (startsAsManifest(path + "/" + manifestName))
    return true;
  // The manifest may be what is damaged.
  bool hasEvidence = false;
  std::error_code error;
  for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (!isOwnFileName(name))
      return false;
    hasEvidence = hasEvidence || name.starts_with(jobPrefix) || holdsPieces(entry->path());
  }
  return hasEvidence;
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
