#include "Nvptx.h"
#include "autopar/Support/Error.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/Module.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

namespace autopar {

static std::string findLibdevice(StringRef function) {
  std::vector<std::string> toolkits;
  if (const char *home = std::getenv("CUDA_HOME"); home && *home) {
    toolkits = {home};
  } else {
    SmallString<128> real;
    if (llvm::ErrorOr<std::string> tool = llvm::sys::findProgramByName("ptxas");
        tool && !llvm::sys::fs::real_path(*tool, real))
      toolkits.emplace_back(llvm::sys::path::parent_path(llvm::sys::path::parent_path(real)));
    toolkits.insert(toolkits.end(), {"/usr/local/cuda", "/usr/lib/cuda"});
  }
  constexpr StringLiteral file = "/nvvm/libdevice/libdevice.10.bc";
  for (const std::string &toolkit : toolkits)
    if (llvm::sys::fs::exists(toolkit + file))
      return (toolkit + file).str();
  throw Error(("on a GPU the function '" + function + "' comes from NVIDIA's libdevice, but " +
               file.drop_front() + " is not in " + llvm::join(toolkits, " or ") +
               "; install the CUDA toolkit, or set CUDA_HOME to its folder")
                  .str());
}

void linkLibdevice(llvm::Module &module) {
  constexpr StringLiteral prefix = "__nv_";
  auto isLibrary = [&](const llvm::Function &function) {
    return function.getName().starts_with(prefix);
  };
  auto called = llvm::find_if(module, isLibrary);
  if (called == module.end())
    return;
  std::string path = findLibdevice(called->getName().drop_front(prefix.size()));
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    throw Error("cannot read " + path + ": " + file.getError().message());
  auto library = llvm::getOwningLazyBitcodeModule(std::move(*file), module.getContext());
  if (!library)
    throw Error("cannot read " + path + ": " + llvm::toString(library.takeError()));
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(*library), llvm::Linker::LinkOnlyNeeded))
    throw Error("cannot link the kernels with " + path);
  for (llvm::Function &function : module)
    if (!function.isDeclaration() && function.getCallingConv() != llvm::CallingConv::PTX_Kernel)
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
}

} // namespace autopar
