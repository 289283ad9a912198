#include "Caller.h"
#include "Entry.h"
#include "Gemm.h"
#include "GpuContext.h"
#include "InputArea.h"
#include "Modules.h"
#include "Range.h"
#include "Runtime/Device/Routine.h"
#include "autopar/Runtime/Collectives/Transport.h"
#include "autopar/Support/Error.h"

#include <iostream>
#include <set>

namespace autopar::cuda {
namespace {

using Call = std::function<void()>;

/// A larger download's memory is given back, so that a checkpoint does not keep it for good.
constexpr size_t keptDownloadBytes = size_t{64} << 20;

Call chain(std::vector<Call> calls) {
  if (calls.size() == 1)
    return std::move(calls.front());
  return [calls = std::move(calls)] {
    for (const Call &call : calls)
      call();
  };
}

std::string printMebibytes(size_t bytes) { return std::to_string(bytes >> 20) + " MiB"; }
std::string printNeed(int64_t bytes) { return printMebibytes(bytes + (1 << 20) - 1); }

/// Any thread may be the one that uses it, so each function makes the context current. The prepared
/// calls do not: they run inside an EntryRunner.
class CudaDevice final : public Device {
public:
  explicit CudaDevice(const GpuOptions &options)
      : gpu(chooseGpu(options)), copies(gpu), caller(gpu, copies, options.stream),
        allocator(options.allocator), usesGraphs(options.usesGraphs), usesCudnn(options.usesCudnn),
        usesEpilogues(options.usesEpilogues), context{gpu, copies, options.usesGroupedMatmul} {}
  ~CudaDevice() override { gpu.drain(); }

  int getNumThreads() const override { return 1; }

  void requireMemory(int64_t bytes) override {
    Context::Scope scope(gpu);
    size_t free = 0, total = 0;
    getDriver().cuMemGetInfo(&free, &total);
    if (static_cast<size_t>(bytes) > free)
      throw Error("not enough memory: the rank needs " + printNeed(bytes) + ", but " +
                  gpu.describe() + " has " + printMebibytes(free) + " free of " +
                  printMebibytes(total) +
                  "; use more ranks, a smaller batch, more micro-batches or recomputation");
  }

  Memory allocate(int64_t bytes, std::string_view purpose) override {
    Context::Scope scope(gpu);
    int64_t size = std::max<int64_t>(bytes, 1);
    Memory memory =
        allocator ? caller.borrow(allocator, size, purpose) : gpu.allocate(size, purpose);
    gpu.fill(memory.get(), std::byte{0}, bytes);
    return memory;
  }

  void fill(std::span<std::byte> target, std::byte value) override {
    Context::Scope scope(gpu);
    gpu.fill(target.data(), value, target.size());
  }

  void upload(std::span<std::byte> target, FunctionRef<void(std::byte *)> produce) override {
    auto source = std::make_unique_for_overwrite<std::byte[]>(target.size());
    produce(source.get());
    Context::Scope scope(gpu);
    copies.upload(target.data(), {source.get(), target.size()});
  }

  const std::byte *download(std::span<const std::byte> source) override {
    if (source.size() > downloadBytes ||
        (downloadBytes > keptDownloadBytes && source.size() < downloadBytes / 2)) {
      downloaded.reset();
      downloadBytes = 0;
      downloaded = std::make_unique_for_overwrite<std::byte[]>(source.size());
      downloadBytes = source.size();
    }
    Context::Scope scope(gpu);
    copies.download(downloaded.get(), source);
    return downloaded.get();
  }

  std::string admit(const DLTensor &tensor) override {
    Context::Scope scope(gpu);
    return caller.admit(tensor);
  }

  DLTensor fetch(const DLTensor &tensor, std::vector<std::byte> &storage) override {
    Context::Scope scope(gpu);
    return isOnHost(tensor) ? tensor : caller.fetch(tensor, storage);
  }

  void uploadShard(std::span<std::byte> target, const DLTensor &tensor, const Shard &shard,
                   proto::DType dtype) override {
    Context::Scope scope(gpu);
    if (isOnHost(tensor))
      copies.upload(target.data(), tensor, shard, dtype);
    else
      caller.copyShard(target.data(), tensor, shard, dtype);
  }

  std::unique_ptr<InputArea> createInputArea(size_t bytes) override {
    return cuda::createInputArea(gpu, bytes);
  }

  void finish() override {
    Context::Scope scope(gpu);
    copies.finish();
  }

  Kernels load(const proto::KernelLibrary &library) override { return loadModules(gpu, library); }

  Call prepare(const proto::Instruction &instruction, const Bindings &bindings) override {
    Context::Scope scope(gpu);
    Call call = prepareOperation(instruction, bindings);
    if (instruction.location().empty())
      return call;
    return [&instruction, call = std::move(call)] {
      Range range(instruction.location());
      call();
    };
  }

  std::unique_ptr<EntryRunner>
  prepareEntry(const std::string &name, std::vector<std::span<const std::byte>> results) override {
    return createEntryRunner(gpu, copies, *this, name, std::move(results));
  }

  bool replaysEntries() const override { return usesGraphs && !context.waitsInEntries; }
  void forgoReplay() override { usesGraphs = false; }

  void connect(Transport &transport, std::span<std::byte> staging) override {
    Context::Scope scope(gpu);
    // The transport's streams may use the staging memory, which this one is zeroing.
    copies.finish();
    if (transport.getNumRanks() > 1)
      gpu.setWatchdog([&transport] { transport.check(); });
    transport.connect(gpu.getStream(), staging);
  }

private:
  Call prepareOperation(const proto::Instruction &instruction, const Bindings &bindings) {
    switch (instruction.operation_case()) {
    case proto::Instruction::kLaunch:
      return prepareLaunch(gpu, instruction.launch(), bindings);
    case proto::Instruction::kMatmul:
      return prepareWithEpilogue(instruction.matmul(), bindings);
    case proto::Instruction::kLibrary:
      return Routine<GpuContext>::prepare(instruction.library(), bindings, context);
    case proto::Instruction::kAttention:
      return prepareAttention(instruction.attention(), bindings);
    case proto::Instruction::kCopy:
      return [this, target = bindings.getAddress(instruction.copy().target()),
              source = bindings.getAddress(instruction.copy().source()),
              bytes = instruction.copy().target().bytes()] { gpu.copy(target, source, bytes); };
    case proto::Instruction::kZero:
      return [this, target = bindings.getAddress(instruction.zero()),
              bytes = instruction.zero().bytes()] { gpu.fill(target, std::byte{0}, bytes); };
    default:
      throw Error("a GPU cannot run this instruction");
    }
  }

  Call prepareWithEpilogue(const proto::Matmul &matmul, const Bindings &bindings) {
    Gemms &gemms = context.get<Gemms>();
    if (matmul.has_epilogue() && usesEpilogues) {
      if (Call call = prepareFusedMatmul(gemms, matmul, bindings))
        return call;
      warn("cuBLASLt lacks the epilogue " + proto::Epilogue::Kind_Name(matmul.epilogue().kind()) +
           " for some matmuls, so kernels follow those; AUTOPAR_EPILOGUES=0 chooses that without a "
           "warning");
    }
    std::vector<Call> calls = prepareMatmul(gemms, matmul, bindings);
    for (const proto::Launch &launch : matmul.epilogue().fallback())
      calls.push_back(prepareLaunch(gpu, launch, bindings));
    return chain(std::move(calls));
  }

  void warn(const std::string &text) {
    if (warnings.insert(text).second)
      std::cerr << "autopar: warning: on " + gpu.describe() + ", " + text + "\n";
  }

  Call prepareList(const google::protobuf::RepeatedPtrField<proto::Instruction> &list,
                   const Bindings &bindings) {
    std::vector<Call> calls;
    for (const proto::Instruction &part : list)
      calls.push_back(prepareOperation(part, bindings));
    return chain(std::move(calls));
  }

  Call prepareAttention(const proto::Attention &attention, const Bindings &bindings) {
    if (attention.fused().empty())
      return prepareList(attention.blockwise(), bindings);
    if (!usesCudnn)
      return prepareFallback(attention, bindings, "AUTOPAR_CUDNN is 0");
    std::string reason;
    try {
      return prepareList(attention.fused(), bindings);
    } catch (const Error &error) {
      reason = error.what();
    }
    Call call = prepareFallback(attention, bindings, reason);
    std::string warning =
        std::string("attention") + (attention.has_output_gradient() ? "'s gradient" : "") +
        " over " + std::to_string(attention.keys()) + " keys runs blockwise, which is slower";
    if (bindings.fallbackWorkspaceBytes > bindings.workspaceBytes)
      warning += " and takes " + printNeed(bindings.fallbackWorkspaceBytes) + " beyond the plan";
    warn(warning + ": " + reason + "; AUTOPAR_CUDNN=0 chooses that without a warning");
    return call;
  }

  /// The plan has no memory for this, unless the workspace happens to be large enough.
  Call prepareFallback(const proto::Attention &attention, Bindings bindings,
                       const std::string &reason) {
    Memory &workspace = bindings.spaces[proto::Buffer::WORKSPACE];
    if (int64_t bytes = bindings.fallbackWorkspaceBytes; bytes > bindings.workspaceBytes) {
      workspace = fallbackWorkspaceBytes >= bytes ? fallbackWorkspace.lock() : nullptr;
      if (!workspace) {
        withContext("attention must run blockwise (" + reason + "), which takes " +
                        printNeed(bytes) + " beyond the plan",
                    [&] { workspace = allocate(bytes, "blockwise attention"); });
        fallbackWorkspace = workspace;
        fallbackWorkspaceBytes = bytes;
      }
    }
    return [workspace, call = prepareList(attention.blockwise(), bindings)] { call(); };
  }

  Gpu gpu;
  HostCopies copies;
  Caller caller;
  Allocator allocator;
  bool usesGraphs, usesCudnn, usesEpilogues;
  GpuContext context;
  /// For attention that falls back on its blockwise list. The prepared calls keep it alive.
  std::weak_ptr<std::byte> fallbackWorkspace;
  int64_t fallbackWorkspaceBytes = 0;
  std::set<std::string> warnings;
  std::unique_ptr<std::byte[]> downloaded;
  size_t downloadBytes = 0;
};

} // namespace
} // namespace autopar::cuda

std::unique_ptr<autopar::Device> autopar::createGpuDevice(const GpuOptions &options) {
  return std::make_unique<cuda::CudaDevice>(options);
}
