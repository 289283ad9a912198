// Reads, unrolls and validates an executable. Its native code is never loaded.

#include "autopar/Core/Executable.h"

#include "Executable/Unroll.h"
#include "Harness.h"
#include "autopar/Executable/LoadedExecutable.h"

#include <google/protobuf/stubs/logging.h>

namespace autopar::fuzz {

/// Loading accepts up to 2 GiB of instructions, and refuses more at once. Sizes between this and
/// that are no fault, but would pass the fuzzer's limits on time and memory.
constexpr double affordableBytes = 0x1p22;

static std::string repairChecksum(std::string_view bytes) {
  proto::ExecutableFile file;
  if (!file.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !file.has_checksum())
    return std::string(bytes);
  file.set_checksum(getChecksum(file.payload()));
  return file.SerializeAsString();
}

void readInput(std::string_view bytes) {
  // It reports every string that is not UTF-8.
  google::protobuf::LogSilencer silencer;
  proto::Executable executable = parseExecutable(repairChecksum(bytes), "input");
  if (double size = getUnrolledBytes(executable);
      size > affordableBytes && size <= maxUnrolledBytes)
    return;
  LoadedExecutable loaded(std::move(executable), "input");
  require(getUnrolledBytes(loaded.getMessage()) == 0, "no Repeat or Call is left");
}

} // namespace autopar::fuzz
