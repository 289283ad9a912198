#ifndef AUTOPAR_SUPPORT_MAPPEDFILE_H
#define AUTOPAR_SUPPORT_MAPPEDFILE_H

#include <cstdint>
#include <memory>
#include <string>

namespace autopar {

/// What becomes of a path whose last part is a symbolic link.
enum class Links : uint8_t { Follow, Refuse };

/// A regular file's bytes, read only. Only the parts that are used get read.
class MappedFile {
public:
  /// Throws Error, naming the file.
  explicit MappedFile(const std::string &path, Links links = Links::Follow);

  std::string_view getBytes() const { return {mapping.get(), size}; }

private:
  std::shared_ptr<char> mapping;
  size_t size = 0;
};

} // namespace autopar

#endif // AUTOPAR_SUPPORT_MAPPEDFILE_H
