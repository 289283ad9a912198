#include "autopar/Support/Paths.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <filesystem>

namespace autopar {

namespace fs = std::filesystem;

/// This is Linux's limit. A longer chain counts as a cycle.
constexpr int mostLinks = 40;

std::string resolvePath(const std::string &path) {
  std::error_code error;
  fs::path result = fs::absolute(path, error);
  for (int links = 0; links < mostLinks && fs::is_symlink(result, error); ++links)
    result = result.parent_path() / fs::read_symlink(result, error);
  fs::path canonical = fs::weakly_canonical(result, error);
  return error ? result : canonical;
}

static bool isSameFile(const std::string &a, const std::string &b) {
  std::error_code absent;
  if (a.empty() || b.empty() || fs::is_other(a, absent))
    return false;
  // The slash at the end of a folder's name makes no difference.
  return fs::equivalent(a, b, absent) ||
         fs::path(resolvePath(a)) / "" == fs::path(resolvePath(b)) / "";
}

void requireSeparateOutputs(const std::vector<NamedPath> &inputs,
                            const std::vector<NamedPath> &outputs) {
  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    for (const NamedPath &input : inputs)
      if (isSameFile(output->path, input.path))
        throw Error(quote(output->path) + " is named twice: " + output->role + " would overwrite " +
                    input.role + " " + quote(input.path) + "; give each output its own file");
    for (auto other = outputs.begin(); other != output; ++other)
      if (isSameFile(output->path, other->path))
        throw Error(quote(output->path) + " is named twice, by " + other->role + " and by " +
                    output->role + "; give each output its own file");
  }
}

void failOnPath(const char *verb, const std::string &path, int code) {
  throw Error(std::string("cannot ") + verb + " " + quote(path) + ": " +
              std::generic_category().message(code));
}

} // namespace autopar
