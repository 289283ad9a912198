// Reads, unrolls and validates an executable. Its native code is never loaded.

#include "autopar/Core/Executable.h"

#include "Executable/Unroll.h"
#include "Harness.h"
#include "Runtime/Device/Convolution.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/Executable/Report.h"
#include "autopar/Executable/Walk.h"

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
  printReport(loaded.getMessage());
  // A routine makes these checks when it is prepared.
  for (const proto::Program &program : loaded.getMessage().programs())
    for (const proto::Entry &entry : program.entries())
      forEachInstruction(entry, [](const proto::Instruction &instruction, int64_t) {
        if (const proto::LibraryCall &call = instruction.library(); call.routine() == "convolve")
          require(Convolution(call).countElements(0) > 0, "a convolution is not empty");
        else if (instruction.has_library())
          require(RowSelection(call).rows >= 0, "the rows can be counted");
      });
}

} // namespace autopar::fuzz
