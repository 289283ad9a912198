#include "Harness.h"

#include "autopar/Support/Error.h"

#include <cstdint>
#include <filesystem>
#include <fstream>

namespace autopar::fuzz {

void require(bool condition, const char *promise) {
  if (condition)
    return;
  std::fprintf(stderr, "does not hold: %s\n", promise);
  std::abort();
}

const std::string &getFolder() {
  struct Folder {
    Folder() { require(mkdtemp(path.data()) != nullptr, "a temporary folder can be made"); }
    ~Folder() { std::filesystem::remove_all(path); }
    std::string path = std::filesystem::temp_directory_path() / "autopar-fuzz-XXXXXX";
  };
  static const Folder folder;
  return folder.path;
}

std::string stageFile(const std::string &name, std::string_view bytes) {
  std::string path = getFolder() + "/" + name;
  // Some file systems flush a file that is truncated and written again.
  std::remove(path.c_str());
  require((std::ofstream(path, std::ios::binary) << bytes << std::flush).good(),
          "a temporary file can be written");
  return path;
}

} // namespace autopar::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  // A fuzzer that refuses its own seeds would explore only the first check.
  static const bool mustAccept = std::getenv("AUTOPAR_FUZZ_MUST_ACCEPT") != nullptr;
  try {
    autopar::fuzz::readInput({reinterpret_cast<const char *>(data), size});
  } catch (const autopar::Error &) {
    if (mustAccept)
      throw;
  }
  return 0;
}
