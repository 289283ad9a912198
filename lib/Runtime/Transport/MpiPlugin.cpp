#include "MpiPlugin.h"

#include "../../Mpi/Entry.h"
#include "autopar/Core/Error.h"

#include <dlfcn.h>
#include <filesystem>

namespace autopar {

std::shared_ptr<Wire> createMpiWire(std::optional<int64_t> communicator, double timeoutSeconds) {
  Dl_info runtime{};
  if (dladdr(reinterpret_cast<void *>(&createMpiWire), &runtime) == 0)
    throw Error("the transport 'mpi' cannot find the runtime's folder");
  auto path = std::filesystem::path(runtime.dli_fname).replace_filename("libautopar_mpi.so");
  // It is never closed: MPI can start only once in a process.
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void *entry = library != nullptr ? dlsym(library, "autoparCreateMpiWire") : nullptr;
  if (entry == nullptr)
    throw Error(std::string("the transport 'mpi' is not available: ") + dlerror() +
                "; it needs Open MPI, both when autopar is built and when it runs");
  return std::shared_ptr<Wire>(reinterpret_cast<decltype(&autoparCreateMpiWire)>(entry)(
      communicator ? &*communicator : nullptr, timeoutSeconds));
}

} // namespace autopar
