#ifndef AUTOPAR_SUPPORT_DESCRIPTOR_H
#define AUTOPAR_SUPPORT_DESCRIPTOR_H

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

} // namespace autopar

#endif // AUTOPAR_SUPPORT_DESCRIPTOR_H
