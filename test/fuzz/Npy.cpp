#include "autopar/IO/Npy.h"

#include "Harness.h"

namespace autopar::fuzz {

void readInput(std::string_view bytes) {
  std::span<const std::byte> file = std::as_bytes(std::span(bytes));
  run::Array array = run::parseNpy(file);
  int64_t size = array.type.bits / 8;
  for (int64_t length : array.shape)
    size *= length;
  require(size == std::ssize(array.data) && array.data.data() == file.last(size).data(),
          "the elements are the end of the file");
}

} // namespace autopar::fuzz
