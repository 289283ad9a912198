#ifndef AUTOPAR_IO_NPY_H
#define AUTOPAR_IO_NPY_H

#include <cstddef>
#include <dlpack/dlpack.h>
#include <span>
#include <vector>

namespace autopar::run {

/// A dense row-major array that borrows its elements, which may be unaligned.
struct Array {
  DLDataType type;
  std::vector<int64_t> shape;
  std::span<const std::byte> data;
};

/// Whether the bytes start as a NumPy file does.
bool isNpy(std::span<const std::byte> bytes);

/// Reads NumPy's format, versions 1 to 3. Throws Error unless the bytes hold exactly one
/// little-endian, row-major array of numbers or booleans.
Array parseNpy(std::span<const std::byte> bytes);

} // namespace autopar::run

#endif // AUTOPAR_IO_NPY_H
