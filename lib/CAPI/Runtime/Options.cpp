#include "Support.h"
#include "autopar/Support/Launcher.h"

#include <cmath>

using namespace autopar;
using namespace autopar::capi;

AutoparStatus autoparOptionsCreate(AutoparOptions **options) {
  return createObject(options, "the options", [&] { return new AutoparOptions(); });
}

void autoparOptionsDestroy(AutoparOptions *options) { delete options; }

AutoparStatus autoparOptionsSetTransport(AutoparOptions *options, const char *name) {
  return guard([&] {
    require(options, "the options")->options.world.transport = require(name, "the transport");
  });
}

AutoparStatus autoparOptionsSetTimeout(AutoparOptions *options, double seconds) {
  return guard([&] {
    if (std::isnan(seconds) || seconds <= 0)
      throw Error("the time-out must be a positive number of seconds");
    require(options, "the options")->options.world.timeoutSeconds = seconds;
  });
}

AutoparStatus autoparOptionsSetMpiCommunicator(AutoparOptions *options, int64_t handle) {
  return guard([&] { require(options, "the options")->options.world.mpiCommunicator = handle; });
}

AutoparStatus autoparOptionsSetNcclCommunicator(AutoparOptions *options, void *communicator) {
  return guard([&] {
    require(options, "the options")->options.world.ncclCommunicator =
        require(communicator, "the NCCL communicator");
  });
}

AutoparStatus autoparOptionsSetAllocator(AutoparOptions *options,
                                         void *(*allocate)(void *context, size_t bytes),
                                         void (*release)(void *context, void *memory),
                                         void *context) {
  return guard([&] {
    require(allocate, "the allocating function");
    require(release, "the releasing function");
    require(options, "the options")->options.allocator = [=](int64_t bytes) -> Memory {
      auto *memory = static_cast<std::byte *>(allocate(context, bytes));
      if (memory == nullptr)
        return nullptr;
      return {memory, [=](std::byte *own) { release(context, own); }};
    };
  });
}

AutoparStatus autoparOptionsSetGpu(AutoparOptions *options, int ordinal) {
  return guard([&] {
    if (ordinal < 0)
      throw Error("a GPU's ordinal cannot be negative, but is " + std::to_string(ordinal));
    require(options, "the options")->options.world.gpu = ordinal;
  });
}

AutoparStatus autoparOptionsSetStream(AutoparOptions *options, void *stream) {
  return guard([&] { require(options, "the options")->options.stream = stream; });
}

AutoparStatus autoparLauncherProcesses(int *count) {
  return guard([&] {
    std::optional<Launcher> launcher = findLauncher();
    *require(count, "the count") = launcher ? launcher->numProcesses : 1;
  });
}
