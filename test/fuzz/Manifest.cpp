// Reads a manifest, and then the tensors that it describes from the files of a real checkpoint.

#include "Harness.h"
#include "Runtime/Checkpoint/Reader.h"
#include "autopar/Core/Executable.h"

#include <cinttypes>
#include <filesystem>

namespace autopar::fuzz {

static std::string repairChecksum(std::string_view text) {
  std::string body(text.substr(0, text.rfind("\n \"xxh3\"") + 1));
  if (body.empty())
    return std::string(text);
  std::array<char, 17> digits{};
  std::snprintf(digits.data(), digits.size(), "%016" PRIx64,
                checkpoint::hashBytes(body.data(), body.size()));
  return body + " \"xxh3\": \"" + digits.data() + "\"\n}\n";
}

void readInput(std::string_view bytes) {
  static bool hasShards = false;
  if (!std::exchange(hasShards, true))
    std::filesystem::copy(CHECKPOINT, getFolder());
  stageFile(checkpoint::manifestName, repairChecksum(bytes));
  checkpoint::Reader reader(getFolder());
  for (const checkpoint::StoredTensor &tensor : reader.getManifest().tensors) {
    Shard full = Shard::full(tensor.shape);
    reader.verify(tensor, full);
    size_t size = full.getNumElements() * getByteWidth(tensor.dtype);
    std::vector<std::byte> zeros(size), ones(size, std::byte{0xff});
    reader.read(tensor, full, zeros.data());
    reader.read(tensor, full, ones.data());
    require(zeros == ones, "a verified tensor's pieces give each of its bytes");
  }
}

} // namespace autopar::fuzz
