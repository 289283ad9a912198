#include "DeviceHarness.h"

#include "autopar/Core/Executable.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/Executable/Workspace.h"
#include "autopar/Support/Half.h"

#include <cstring>

namespace autopar::test {

constexpr int64_t scratchBytes = 64 << 20;
/// Bytes of this value make a NaN of every floating-point type.
constexpr std::byte poison{0xff};

DeviceHarness::DeviceHarness(proto::DType dtype, int numThreads) : dtype(dtype) {
  ThreadSetting setting(std::to_string(numThreads));
  device = std::move(createCpuDevices(1).front());
  bindings.spaces[proto::Buffer::SCRATCH] = device->allocate(scratchBytes, "the test");
  bindings.kernels = device->load(getTestKernels());
}

proto::Buffer DeviceHarness::allocate(int64_t bytes) {
  proto::Buffer buffer = makeBuffer(proto::Buffer::SCRATCH, used, bytes);
  used += (bytes + 7) / 8 * 8;
  if (used > scratchBytes)
    throw Error("the test needs more memory");
  std::fill_n(getAddress(buffer), bytes, poison);
  return buffer;
}

proto::View DeviceHarness::makeView(const Shape &shape, const std::vector<int> &order,
                                    int64_t padding) {
  proto::View view;
  view.mutable_strides()->Resize(static_cast<int>(shape.size()), 0);
  int64_t elements = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    view.set_strides(*dim, elements);
    elements = elements * shape[*dim] + std::exchange(padding, 0);
  }
  *view.mutable_buffer() = allocate(elements * getByteWidth(dtype));
  return view;
}

proto::View DeviceHarness::makeRandomView(const Shape &shape, const std::vector<int> &order,
                                          int64_t padding) {
  proto::View view = makeView(shape, order, padding);
  int64_t width = getByteWidth(dtype);
  int64_t run = order.empty() ? 1 : shape[order.back()];
  std::uniform_real_distribution<double> values(-1, 1);
  for (int64_t i = 0; i < view.buffer().bytes() / width; ++i)
    if (i % (run + padding) < run)
      store(getAddress(view.buffer()) + i * width, values(random));
  return view;
}

std::byte *DeviceHarness::getElement(const proto::View &view,
                                     std::initializer_list<int64_t> index) const {
  int64_t offset = 0;
  for (int dim = 0; int64_t position : index)
    offset += position * view.strides(dim++);
  return getAddress(view.buffer()) + offset * getByteWidth(dtype);
}

double DeviceHarness::get(const proto::View &view, std::initializer_list<int64_t> index) const {
  const void *element = getElement(view, index);
  if (dtype == proto::F64)
    return *static_cast<const double *>(element);
  if (dtype == proto::F32)
    return *static_cast<const float *>(element);
  if (dtype == proto::F16)
    return static_cast<float>(*static_cast<const Float16 *>(element));
  return static_cast<float>(*static_cast<const BFloat16 *>(element));
}

void DeviceHarness::store(std::byte *element, double value) const {
  auto write = [&](auto converted) { std::memcpy(element, &converted, sizeof(converted)); };
  if (dtype == proto::F64)
    write(value);
  else if (dtype == proto::F32)
    write(static_cast<float>(value));
  else if (dtype == proto::F16)
    write(Float16(static_cast<float>(value)));
  else
    write(BFloat16(static_cast<float>(value)));
}

void DeviceHarness::set(const proto::View &view, std::initializer_list<int64_t> index,
                        double value) {
  store(getElement(view, index), value);
}

double DeviceHarness::getEpsilon() const {
  if (dtype == proto::F64)
    return 0x1p-52;
  if (dtype == proto::F32)
    return 0x1p-23;
  return dtype == proto::F16 ? 0x1p-10 : 0x1p-7;
}

void DeviceHarness::run(const proto::Instruction &instruction) {
  proto::Program program;
  program.set_scratch_bytes(used);
  program.set_workspace_bytes(workspaceBytes(instruction));
  proto::Entry &entry = *program.add_entries();
  entry.set_name("train");
  *entry.add_instructions() = instruction;
  validateProgram(program, static_cast<int>(bindings.kernels->size()));

  constexpr int64_t guardBytes = 4096;
  bindings.workspaceBytes = program.workspace_bytes() + guardBytes;
  int64_t bytes = bindings.workspaceBytes * device->getNumThreads();
  bindings.workspace = device->allocate(bytes, "the workspace");
  std::fill_n(bindings.workspace.get(), bytes, poison);
  device->prepare(instruction, bindings)();
  for (int thread = 0; thread < device->getNumThreads(); ++thread) {
    const std::byte *end = bindings.getWorkspace(thread + 1);
    EXPECT_EQ(std::count(end - guardBytes, end, poison), guardBytes);
  }
}

} // namespace autopar::test
