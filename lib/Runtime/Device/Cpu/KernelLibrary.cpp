#include "autopar/Runtime/Device/Cpu/KernelLibrary.h"

#include "autopar/Support/Descriptor.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Host.h"

#include <cerrno>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <system_error>

namespace autopar {
namespace {

struct LibraryCloser {
  void operator()(void *handle) const { dlclose(handle); }
};
using Handle = std::unique_ptr<void, LibraryCloser>;

struct LoadedLibrary {
  /// Stays open so that no other file takes the library's path.
  Descriptor file;
  Handle handle;
  std::vector<void *> kernels;
};

[[noreturn]] void fail(const std::string &reason) {
  throw Error("cannot load the executable's kernels: " + reason);
}

[[noreturn]] void failWithErrno() { fail(std::generic_category().message(errno)); }

void checkProcessor(const proto::KernelLibrary &library) {
  if (library.architecture() != getHostArchitecture())
    throw Error("the executable is compiled for '" + library.architecture() +
                "', but this machine is " + std::string(getHostArchitecture()) +
                "; compile it for this machine");
  std::string missing;
  for (const std::string &feature : library.cpu_features())
    if (!hasCpuFeature(feature))
      missing += (missing.empty() ? "" : ", ") + feature;
  if (!missing.empty())
    throw Error("the executable needs CPU features that this machine lacks: " + missing +
                "; compile it for this machine");
}

/// The kernels name no libraries of their own, so they see only the process's global symbols.
void exposeSystemLibraries() {
  for (const char *name : {"libm.so.6", "libgcc_s.so.1"})
    if (!Handle(dlopen(name, RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE)))
      fail(dlerror());
}

Descriptor writeMemoryFile(std::string_view bytes) {
  Descriptor file(memfd_create("autopar-kernels", MFD_CLOEXEC));
  if (file.get() < 0 || !writeAll(file.get(), bytes))
    failWithErrno();
  return file;
}

/// The loader answers a path that it has seen with the library it loaded then, and a library can
/// outlive its descriptor. Moves `file` to a number whose path is new to the loader.
std::string findUnusedPath(Descriptor &file) {
  while (true) {
    std::string path = "/proc/self/fd/" + std::to_string(file.get());
    if (!Handle(dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)))
      return path;
    file = Descriptor(fcntl(file.get(), F_DUPFD_CLOEXEC, file.get() + 1));
    if (file.get() < 0)
      failWithErrno();
  }
}

} // namespace

Kernels loadCpuKernels(const proto::KernelLibrary &library) {
  auto loaded = std::make_shared<LoadedLibrary>();
  if (!library.shared_object().empty()) {
    checkProcessor(library);
    exposeSystemLibraries();
    loaded->file = writeMemoryFile(library.shared_object());
    loaded->handle.reset(dlopen(findUnusedPath(loaded->file).c_str(), RTLD_NOW | RTLD_LOCAL));
    if (!loaded->handle)
      fail(dlerror());
  }
  for (const std::string &symbol : library.symbols()) {
    void *kernel = loaded->handle ? dlsym(loaded->handle.get(), symbol.c_str()) : nullptr;
    if (kernel == nullptr)
      fail("there is no kernel '" + symbol + "'");
    loaded->kernels.push_back(kernel);
  }
  return {loaded, &loaded->kernels};
}

BoundKernel::BoundKernel(const proto::Launch &launch, const Bindings &bindings)
    : function(reinterpret_cast<Kernel>((*bindings.kernels)[launch.kernel()])) {
  for (const proto::Buffer &buffer : launch.arguments())
    arguments.push_back(bindings.getAddress(buffer));
}

} // namespace autopar
