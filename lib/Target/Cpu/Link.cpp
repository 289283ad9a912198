#include "Target.h"

#include "autopar/Core/File.h"
#include "autopar/Support/Error.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Program.h"

namespace autopar {

static std::string findLinker() {
  if (llvm::sys::fs::can_execute(AUTOPAR_LLD))
    return AUTOPAR_LLD;
  for (const char *name : {"ld.lld-22", "ld.lld"})
    if (llvm::ErrorOr<std::string> path = llvm::sys::findProgramByName(name))
      return *path;
  throw Error("the kernels need the linker ld.lld, which is not on PATH (Debian's lld-22)");
}

std::string linkSharedObject(ArrayRef<std::string> objects) {
  SmallString<128> created;
  if (std::error_code code = llvm::sys::fs::createUniqueDirectory("autopar", created))
    throw Error("cannot make a temporary folder for the kernels: " + code.message());
  std::string folder(created), library = folder + "/kernels.so", log = folder + "/log";
  llvm::scope_exit cleanUp([&] { std::ignore = llvm::sys::fs::remove_directories(folder); });

  std::vector<std::string> command{findLinker(), "-shared", "--threads=1", "-o", library};
  for (auto [number, object] : llvm::enumerate(objects)) {
    command.push_back(folder + "/" + std::to_string(number) + ".o");
    writeFile(command.back(), object);
  }
  std::string reason;
  int status = llvm::sys::ExecuteAndWait(
      command.front(), SmallVector<StringRef>(command.begin(), command.end()), std::nullopt,
      {StringRef(), StringRef(log), StringRef(log)}, 0, 0, &reason);
  if (status != 0)
    throw Error("linking the kernels failed: " + (reason.empty() ? readFile(log) : reason));
  return readFile(library);
}

} // namespace autopar
