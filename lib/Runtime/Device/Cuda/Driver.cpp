#include "Driver.h"

#include "autopar/Support/Error.h"

#include <cstdlib>

namespace autopar::cuda {

static Library openDriver() {
  return {"libcuda.so.1", "the executable is for GPUs, which need NVIDIA's driver"};
}

void failInDriver(CUresult status, const char *call) {
  Library library = openDriver();
  auto describe = [&](const char *symbol) {
    const char *text = nullptr;
    auto *function = reinterpret_cast<decltype(&cuGetErrorName)>(library.find(symbol));
    return function(status, &text) == CUDA_SUCCESS ? text : "error " + std::to_string(status);
  };
  throw Error(std::string(call) + " failed: " + describe("cuGetErrorString") + " (" +
              describe("cuGetErrorName") + ")");
}

/// Comes before the other functions are looked up, so that an old driver is called old.
static Library requireRecent(Library library) {
  int version = 0;
  Checked<decltype(cuDriverGetVersion), failInDriver>(library, "cuDriverGetVersion",
                                                      "cuDriverGetVersion")(&version);
  if (version / 1000 < CUDA_VERSION / 1000)
    throw Error("NVIDIA's driver is too old: it supports CUDA " + std::to_string(version / 1000) +
                "." + std::to_string(version % 1000 / 10) + ", and this runtime needs CUDA " +
                std::to_string(CUDA_VERSION / 1000));
  return library;
}

Driver::Driver() : library(requireRecent(openDriver())) {
  CUresult status = cuInit.unchecked(0);
  if (status == CUDA_ERROR_NO_DEVICE) {
    const char *visible = std::getenv("CUDA_VISIBLE_DEVICES");
    throw Error(
        "the executable is for GPUs, but NVIDIA's driver finds none" +
        (visible == nullptr ? "" : "; CUDA_VISIBLE_DEVICES is '" + std::string(visible) + "'"));
  }
  cuInit.check(status);
}

const Driver &getDriver() {
  // Never destroyed, so that a trainer may die during exit.
  static const Driver &driver = *new Driver();
  return driver;
}

} // namespace autopar::cuda
