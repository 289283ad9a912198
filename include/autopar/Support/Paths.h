#ifndef AUTOPAR_SUPPORT_PATHS_H
#define AUTOPAR_SUPPORT_PATHS_H

#include <cerrno>
#include <string>
#include <vector>

namespace autopar {

/// The absolute path with every symbolic link followed, also one to a file that is not there yet.
std::string resolvePath(const std::string &path);

/// A file that a command reads or writes. An empty path is none.
struct NamedPath {
  /// The file's name in messages, such as "--log" or "the program".
  std::string role;
  std::string path;
};

/// Throws Error if an output is the same file as an input or as another output, under any spelling
/// or link. Devices and pipes hold nothing to lose, and may be named twice.
void requireSeparateOutputs(const std::vector<NamedPath> &inputs,
                            const std::vector<NamedPath> &outputs);

/// Throws an Error such as "cannot read 'a': No such file or directory".
[[noreturn]] void failOnPath(const char *verb, const std::string &path, int code = errno);

} // namespace autopar

#endif // AUTOPAR_SUPPORT_PATHS_H
