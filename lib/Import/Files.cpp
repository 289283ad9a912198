#include "Files.h"

#include <filesystem>

namespace autopar::importer {

std::unique_ptr<llvm::MemoryBuffer> mapRegularFile(const std::string &path) {
  std::error_code code;
  if (!std::filesystem::is_regular_file(path, code))
    refuse("cannot read " + cite(path) + ": " +
           (code ? code.message() : "it is not a regular file"));
  auto buffer =
      llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!buffer)
    refuse("cannot read " + cite(path) + ": " + buffer.getError().message());
  return std::move(*buffer);
}

static thread_local int64_t arenaBytesLeft = 0;

google::protobuf::ArenaOptions getArenaOptions() {
  google::protobuf::ArenaOptions options;
  arenaBytesLeft = 64 << 20;
  options.block_alloc = [](size_t bytes) {
    arenaBytesLeft -= static_cast<int64_t>(bytes);
    require(arenaBytesLeft >= 0, "the file holds far more messages than any model of its size");
    return ::operator new(bytes);
  };
  options.block_dealloc = [](void *block, size_t) { ::operator delete(block); };
  return options;
}

void allowMessagesFor(int64_t fileBytes) { arenaBytesLeft += 24 * fileBytes; }

} // namespace autopar::importer
