#include "CApiSupport.h"

using namespace autopar;
using namespace autopar::capi;

AutoparStatus autoparOptionsCreate(AutoparOptions **options) {
  return guard([&] {
    AutoparOptions *&result = prepareResult(options, "the options");
    result = new AutoparOptions();
  });
}

void autoparOptionsDestroy(AutoparOptions *options) { delete options; }

AutoparStatus autoparOptionsSetTransport(AutoparOptions *options, const char *name) {
  return guard([&] {
    require(options, "the options")->options.world.transport = require(name, "the transport");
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
