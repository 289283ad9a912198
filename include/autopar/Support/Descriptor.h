#ifndef AUTOPAR_SUPPORT_DESCRIPTOR_H
#define AUTOPAR_SUPPORT_DESCRIPTOR_H

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <unistd.h>
#include <utility>

namespace autopar {

/// Owns a file descriptor; a negative one is none.
class Descriptor {
public:
  explicit Descriptor(int number = -1) : number(number) {}
  Descriptor(Descriptor &&other) noexcept : number(std::exchange(other.number, -1)) {}
  Descriptor &operator=(Descriptor &&other) noexcept {
    std::swap(number, other.number);
    return *this;
  }
  ~Descriptor() {
    if (number >= 0)
      close(number);
  }

  int get() const { return number; }

private:
  int number;
};

/// Returns false, with errno set, if a write fails.
inline bool writeAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR)
      return false;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return true;
}

} // namespace autopar

#endif // AUTOPAR_SUPPORT_DESCRIPTOR_H
