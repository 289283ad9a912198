// Opens a safetensors file, and converts its tensors as weights and batches are converted.

#include "autopar/IO/Safetensors.h"

#include "Harness.h"
#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"

#include <cstring>

namespace autopar::fuzz {

static void convert(const NamedTensor &source, proto::DType dtype) {
  std::span<const int64_t> shape = getShape(source.tensor);
  try {
    checkTensor(source.tensor, dtype, shape, Conversion::IntegersAndFloats, "weight", source.name);
  } catch (const Error &) {
    return;
  }
  Shard full = Shard::full(shape);
  std::vector<std::byte> target(full.getNumElements() * getByteWidth(dtype));
  extractShard(source.tensor, full, dtype, target.data());
}

void readInput(std::string_view bytes) {
  SafetensorsFile file(stageFile("input", bytes));
  uint64_t headerSize = 0;
  std::memcpy(&headerSize, bytes.data(), sizeof(headerSize));
  // ASan does not see the end of a mapping, so the sizes are checked here.
  uint64_t end = sizeof(headerSize) + headerSize;
  for (const NamedTensor &entry : file.getTensors()) {
    end += Shard::full(getShape(entry.tensor)).getNumElements() * (entry.tensor.dtype.bits / 8);
    require(file.find(entry.name) == &entry, "a tensor is found by its name");
    for (proto::DType dtype : {proto::F32, proto::BF16, proto::I32, proto::BOOL})
      convert(entry, dtype);
  }
  require(end == bytes.size(), "the tensors fill the file");
}

} // namespace autopar::fuzz
