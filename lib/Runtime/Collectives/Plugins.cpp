#include "Factories.h"

#include "GlooEntry.h"
#include "MpiEntry.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Launcher.h"

#include <dlfcn.h>
#include <filesystem>

namespace autopar {

static void *findEntry(const std::string &transport, const char *symbol, const char *dependency) {
  Dl_info runtime{};
  if (dladdr(reinterpret_cast<void *>(&createMpiWire), &runtime) == 0)
    throw Error("the transport '" + transport + "' cannot find the runtime's folder");
  auto path =
      std::filesystem::path(runtime.dli_fname).replace_filename("libautopar_" + transport + ".so");
  // The library is never closed, since MPI can start only once in a process.
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void *entry = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (entry == nullptr)
    throw Error("the transport '" + transport + "' is not available: " + dlerror() + "; it needs " +
                dependency + ", both when autopar is built and when it runs");
  return entry;
}

std::shared_ptr<Wire> createMpiWire(std::optional<int64_t> communicator, double timeoutSeconds) {
  void *entry = findEntry("mpi", "autoparCreateMpiWire", "Open MPI");
  return std::shared_ptr<Wire>(reinterpret_cast<decltype(&autoparCreateMpiWire)>(entry)(
      communicator ? &*communicator : nullptr, timeoutSeconds));
}

std::shared_ptr<Wire> createGlooWire(tcpstore::Group &group, double timeoutSeconds) {
  void *entry = findEntry("gloo", "autoparCreateGlooWire", "Gloo (Debian's libgloo-dev)");
  // PyTorch takes a list, and spreads its traffic over all.
  std::string interfaces = getVariable("GLOO_SOCKET_IFNAME");
  GlooSetup setup = {
      .rank = group.getRank(),
      .numRanks = group.getNumRanks(),
      .timeoutSeconds = timeoutSeconds,
      .interface = interfaces.substr(0, interfaces.find(',')),
      .address = group.getLocalAddress(),
      .set = [&](const std::string &key, std::string_view value) { group.set(key, value); },
      .await = [&](const std::string &key) { return group.await(key); }};
  return std::shared_ptr<Wire>(reinterpret_cast<decltype(&autoparCreateGlooWire)>(entry)(setup));
}

} // namespace autopar
