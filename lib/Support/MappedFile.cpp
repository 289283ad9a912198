#include "autopar/Support/MappedFile.h"

#include "autopar/Support/Descriptor.h"
#include "autopar/Support/Error.h"

#include <cerrno>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <system_error>

namespace autopar {

MappedFile::MappedFile(const std::string &path, Links links) {
  auto refusal = [&](const std::string &reason) {
    return Error("cannot read '" + path + "': " + reason);
  };
  // Opening a pipe would otherwise wait for a writer.
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK |
                                         (links == Links::Refuse ? O_NOFOLLOW : 0)));
  if (file.get() < 0 && errno == ELOOP && links == Links::Refuse)
    throw refusal("it is a symbolic link");
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0)
    throw refusal(std::generic_category().message(errno));
  if (!S_ISREG(status.st_mode))
    throw refusal("it is not a regular file");
  size = static_cast<size_t>(status.st_size);
  if (size == 0)
    return;
  void *base = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (base == MAP_FAILED)
    throw refusal(std::generic_category().message(errno));
  mapping.reset(static_cast<char *>(base), [bytes = size](char *start) { munmap(start, bytes); });
}

} // namespace autopar
