#include "autopar/Runtime/Executor/Executor.h"

namespace autopar {
namespace {

struct Sizes {
  Sizes(Arenas::Programs programs, const Device &device) {
    state = programs.front()->state_bytes();
    for (const proto::Program *program : programs) {
      scratch = std::max(scratch, program->scratch_bytes());
      // The clamp is far beyond any node, and keeps the product from overflowing.
      workspace =
          std::max(workspace, std::min(Arenas::getWorkspaceBytes(*program), int64_t{1} << 48) *
                                  device.getNumThreads());
      staging = std::max(staging, program->staging_bytes());
      constants += std::ssize(program->constants());
    }
  }

  int64_t state = 0, scratch = 0, workspace = 0, staging = 0, constants = 0;
};

} // namespace

int64_t Arenas::getWorkspaceBytes(const proto::Program &program) {
  return (program.workspace_bytes() + 63) / 64 * 64;
}

int64_t Arenas::getRequiredBytes(Programs programs, const Device &device) {
  Sizes sizes(programs, device);
  return sizes.state + sizes.scratch + sizes.workspace + sizes.staging + sizes.constants;
}

Arenas Arenas::allocate(Programs programs, Device &device) {
  Arenas arenas{.state = device.allocate(Sizes(programs, device).state, "the state")};
  arenas.reallocate(programs, device);
  return arenas;
}

void Arenas::reallocate(Programs programs, Device &device) {
  Sizes sizes(programs, device);
  scratch = workspace = staging = nullptr;
  scratch = device.allocate(sizes.scratch, "scratch");
  workspace = device.allocate(sizes.workspace, "the workspace");
  if (sizes.staging > 0)
    staging = device.allocate(sizes.staging, "the transport's staging");
  stagingBytes = sizes.staging;
}

} // namespace autopar
