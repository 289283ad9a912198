#include "Runtime/Device/Routine.h"
#include "autopar/IO/HostTensor.h"
#include "autopar/Runtime/Collectives/Transport.h"
#include "autopar/Runtime/Device/Cpu/KernelLibrary.h"
#include "autopar/Runtime/Device/Cpu/Operations.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Host.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>

namespace autopar {
namespace {

constexpr size_t hugePageBytes = size_t{2} << 20;
/// Less work than this does not pay for another thread.
constexpr int64_t pieceBytes = 1 << 18;
/// Long enough to bridge the small instructions between two shared ones.
constexpr std::chrono::microseconds workerSpin{200};

class CpuEntryRunner final : public EntryRunner {
public:
  void run(FunctionRef<void()> issue) override { issue(); }

  std::vector<TimeSpan> trace(int count, FunctionRef<void(int)> issue) override {
    std::vector<TimeSpan> spans(count);
    for (int index = 0; index < count; ++index) {
      spans[index].begin = std::chrono::steady_clock::now();
      issue(index);
      spans[index].end = std::chrono::steady_clock::now();
    }
    return spans;
  }

  const std::byte *getResult(std::span<const std::byte> result) override { return result.data(); }
};

class CpuInputArea final : public InputArea {
public:
  explicit CpuInputArea(size_t bytes) : memory(bytes) {}

  void write(size_t, FunctionRef<void(std::byte *)> produce) override { produce(memory.data()); }

  void read(std::span<const Piece> pieces) override {
    for (const auto &[offset, target] : pieces)
      std::copy_n(memory.data() + offset, target.size(), target.begin());
  }

private:
  std::vector<std::byte> memory;
};

class CpuDevice final : public Device {
public:
  CpuDevice(int numThreads, Allocator allocator)
      : workers(numThreads - 1, workerSpin), allocator(std::move(allocator)) {}

  int getNumThreads() const override { return workers.getNumSharers(); }

  void requireMemory(int64_t bytes) override { requireHostMemory(bytes); }

  Memory allocate(int64_t bytes, std::string_view purpose) override {
    size_t size = std::max<size_t>(bytes, 1);
    if (allocator)
      return borrow(static_cast<int64_t>(size), purpose);
    bool isHuge = size >= hugePageBytes;
    size_t mapped = size + (isHuge ? hugePageBytes : 0);
    void *base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
      throw Error("not enough memory: cannot allocate " + std::to_string(bytes) + " bytes for " +
                  std::string(purpose));
    void *start = base;
    if (isHuge) {
      size_t space = mapped;
      std::align(hugePageBytes, size, start, space);
      // Only advice: a system without huge pages is slower, not wrong.
      madvise(start, size, MADV_HUGEPAGE);
    }
    return {static_cast<std::byte *>(start), [=](std::byte *) { munmap(base, mapped); }};
  }

  void fill(std::span<std::byte> target, std::byte value) override {
    std::ranges::fill(target, value);
  }

  void upload(std::span<std::byte> target, FunctionRef<void(std::byte *)> produce) override {
    produce(target.data());
  }

  const std::byte *download(std::span<const std::byte> source) override { return source.data(); }

  std::string admit(const DLTensor &) override {
    return "is not in the CPU's memory; move it there";
  }

  DLTensor fetch(const DLTensor &tensor, std::vector<std::byte> &) override { return tensor; }

  void uploadShard(std::span<std::byte> target, const DLTensor &tensor, const Shard &shard,
                   proto::DType dtype) override {
    extractShard(tensor, shard, dtype, target.data());
  }

  std::unique_ptr<InputArea> createInputArea(size_t bytes) override {
    requireHostMemory(static_cast<int64_t>(bytes));
    return std::make_unique<CpuInputArea>(bytes);
  }

  void finish() override {}

  std::unique_ptr<EntryRunner> prepareEntry(const std::string &,
                                            std::vector<std::span<const std::byte>>) override {
    return std::make_unique<CpuEntryRunner>();
  }

  void connect(Transport &transport, std::span<std::byte> staging) override {
    transport.connect(nullptr, staging);
  }

  Kernels load(const proto::KernelLibrary &library) override { return loadCpuKernels(library); }

  std::function<void()> prepare(const proto::Instruction &instruction,
                                const Bindings &bindings) override {
    switch (instruction.operation_case()) {
    case proto::Instruction::kLaunch: {
      const proto::Launch &launch = instruction.launch();
      return divide(workers, launch.tasks(), launch.elements() / pieceElements,
                    [kernel = BoundKernel(launch, bindings)](int64_t begin, int64_t end, int) {
                      kernel.function(kernel.arguments.data(), begin, end);
                    });
    }
    case proto::Instruction::kMatmul:
      return prepareMatmul(instruction.matmul(), bindings, workers);
    case proto::Instruction::kLibrary:
      return Routine<CpuContext>::prepare(instruction.library(), bindings, context);
    case proto::Instruction::kAttention:
      return prepareAttention(instruction.attention(), bindings, workers);
    case proto::Instruction::kCopy: {
      const std::byte *source = bindings.getAddress(instruction.copy().source());
      std::byte *target = bindings.getAddress(instruction.copy().target());
      int64_t bytes = instruction.copy().target().bytes();
      return divide(workers, bytes, bytes / pieceBytes, [=](int64_t begin, int64_t end, int) {
        std::memcpy(target + begin, source + begin, end - begin);
      });
    }
    case proto::Instruction::kZero: {
      std::byte *target = bindings.getAddress(instruction.zero());
      int64_t bytes = instruction.zero().bytes();
      return divide(workers, bytes, bytes / pieceBytes, [=](int64_t begin, int64_t end, int) {
        std::memset(target + begin, 0, end - begin);
      });
    }
    default:
      throw Error("the CPU device cannot run this instruction");
    }
  }

private:
  Memory borrow(int64_t bytes, std::string_view purpose) const {
    Memory memory = allocator(bytes);
    std::string wanted = std::to_string(bytes) + " bytes for " + std::string(purpose);
    if (memory == nullptr)
      throw Error("not enough memory: the allocator refuses " + wanted);
    if (reinterpret_cast<uintptr_t>(memory.get()) % 64 != 0)
      throw Error("the allocator's " + wanted + " do not start at a multiple of 64");
    std::memset(memory.get(), 0, bytes);
    return memory;
  }

  Workers workers;
  Allocator allocator;
  CpuContext context{workers, LibraryMemory(*this)};
};

} // namespace

std::vector<std::unique_ptr<Device>> createCpuDevices(int count, int sharers,
                                                      const Allocator &allocator, int reserved) {
  int numThreads = std::max(1, (getNumHostThreads() - reserved) / std::max(count, sharers));
  std::vector<std::unique_ptr<Device>> devices(count);
  for (std::unique_ptr<Device> &device : devices)
    device = std::make_unique<CpuDevice>(numThreads, allocator);
  return devices;
}

} // namespace autopar
