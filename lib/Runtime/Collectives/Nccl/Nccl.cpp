#include "Nccl.h"

#include "autopar/Support/Error.h"

namespace autopar::nccl {

/// The oldest release whose contract the transport was checked against.
static constexpr int oldestMinor = 27;

static cuda::Library openRecent() {
  cuda::Library library("libnccl.so.2",
                        "several GPUs need NCCL; put its folder on LD_LIBRARY_PATH");
  int version = 0;
  auto *getVersion = reinterpret_cast<decltype(&ncclGetVersion)>(library.find("ncclGetVersion"));
  if (getVersion(&version) != ncclSuccess || version < NCCL_VERSION(2, oldestMinor, 0))
    throw Error("NCCL is too old: it is " + std::to_string(version / 10000) + "." +
                std::to_string(version / 100 % 100) + ", and this runtime needs 2." +
                std::to_string(oldestMinor));
  return library;
}

Nccl::Nccl() : library(openRecent()) {}

const Nccl &getNccl() {
  static const Nccl &library = *new Nccl();
  return library;
}

std::string describe(ncclResult_t status) {
  const char *detail = getNccl().getLastError(nullptr);
  return getNccl().getErrorString(status) +
         (detail != nullptr && *detail != '\0' ? " (" + std::string(detail) + ")" : "");
}

void failInNccl(ncclResult_t status, const char *call) {
  if (status != ncclInProgress)
    throw Error(std::string(call) + " failed: " + describe(status));
}

} // namespace autopar::nccl
