#include "Kernels.h"
#include "Nvptx.h"
#include "Target/Backend.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/Staging.h"
#include "autopar/Support/Error.h"
#include "llvm/ADT/StringMap.h"

namespace autopar {
namespace {

/// cuBLASLt wants its workspace aligned so, and gains from up to this much of it.
constexpr int64_t workspaceAlignment = 256, mostLibraryBytes = 32 << 20;
constexpr int64_t widestAccess = 16;

class GpuBackend final : public Backend {
public:
  GpuBackend(MLIRContext &context, const proto::Strategy &strategy)
      : context(context), architecture(strategy.cuda_arch()), allowsTf32(strategy.tf32()) {}

  bool isGpu() const override { return true; }

  std::vector<proto::Launch> launch(const Kernel &kernel, ArrayRef<proto::Buffer> own,
                                    int64_t workspaceStart) override {
    size_t first = kernel.parameters.empty() ? 0 : 1;
    GpuPlan plan = planKernel(kernel, static_cast<int>(own.size() - first));
    SmallVector<proto::Buffer> arguments(own);
    for (int64_t bytes : plan.temporaries)
      arguments.push_back(takeWorkspace(workspaceStart, bytes));
    // Frames are aligned, but the members of a bucket lie side by side.
    std::vector<int64_t> alignments;
    std::string key = kernel.getKey();
    for (const proto::Buffer &buffer : llvm::drop_begin(arguments, first)) {
      alignments.push_back(
          static_cast<int64_t>(llvm::MinAlign(buffer.offset() | buffer.step(), widestAccess)));
      key += static_cast<char>(alignments.back());
    }

    std::vector<proto::Launch> launches;
    for (const GpuKernel &part : plan.launches) {
      key += '+';
      proto::Launch &launch =
          launches.emplace_back(add(key, part.getNumBlocks(), part.getNumThreads(), arguments,
                                    [=](ModuleOp module, StringRef symbol) {
                                      emitGpuKernel(module, symbol, part, alignments);
                                    }));
      describeWork(part.kernel, launch);
    }
    return launches;
  }

  proto::Instruction select(const proto::TopK &top) override {
    proto::Instruction instruction;
    *instruction.mutable_launch() =
        add("top " + std::to_string(top.k()) + " of " + std::to_string(top.length()), top.rows(),
            blockSize, {top.input(), top.positions()},
            [=](ModuleOp module, StringRef symbol) { emitTopK(module, symbol, top); });
    instruction.mutable_launch()->set_elements(top.rows() * top.length());
    instruction.mutable_launch()->set_bytes(4 * static_cast<double>(top.input().bytes()));
    return instruction;
  }

  /// The library keeps partial results there, so a small product has no use for much.
  void complete(proto::Product &product, int64_t workspaceStart) override {
    product.set_tf32(allowsTf32 && product.dtype() == proto::F32);
    int64_t elements = std::min(product.m() * product.n(), mostLibraryBytes);
    *product.mutable_workspace() =
        takeWorkspace(workspaceStart, std::min(64 * elements, mostLibraryBytes));
  }

  /// cuDNN's engines may want reordered copies of the tensors, and partial sums of the weight's.
  void complete(proto::Convolution &op, int64_t workspaceStart) override {
    op.set_tf32(allowsTf32 && op.dtype() == proto::F32);
    int64_t bytes = op.input().bytes() + op.output().bytes() + 16 * op.weight().bytes();
    *op.mutable_workspace() =
        takeWorkspace(workspaceStart, std::clamp<int64_t>(bytes, 1 << 20, 8 * mostLibraryBytes));
  }

  void finish(proto::Program &program, const proto::Executable &executable) override {
    program.set_staging_bytes(getStagingBytes(executable, program));
    program.set_workspace_bytes(std::exchange(workspaceEnd, 0));
  }

  proto::KernelLibrary compile() const override {
    proto::KernelLibrary library;
    library.set_architecture(architecture);
    loadGpuDialects(context);
    std::vector<std::string> modules = compileKernels(
        context, emitters.size(), library,
        [&](ModuleOp module, StringRef symbol, size_t number) { emitters[number](module, symbol); },
        [&](ModuleOp module) { return compilePtx(module, architecture); });
    library.mutable_ptx()->Assign(modules.begin(), modules.end());
    return library;
  }

private:
  using Emitter = std::function<void(ModuleOp, StringRef)>;

  proto::Launch add(StringRef key, int64_t blocks, int64_t threads,
                    ArrayRef<proto::Buffer> arguments, Emitter emitter) {
    if (blocks > INT32_MAX)
      throw Error("a kernel needs " + std::to_string(blocks) +
                  " blocks, more than a GPU's grid has; split its tensors over more ranks");
    auto [entry, isNew] = numbers.try_emplace(key, static_cast<int>(emitters.size()));
    if (isNew)
      emitters.push_back(std::move(emitter));
    proto::Launch launch;
    launch.set_kernel(entry->second);
    launch.set_tasks(blocks);
    launch.set_threads(static_cast<int32_t>(threads));
    launch.mutable_arguments()->Assign(arguments.begin(), arguments.end());
    return launch;
  }

  /// Takes the next `bytes` after `start`, and moves that on.
  proto::Buffer takeWorkspace(int64_t &start, int64_t bytes) {
    int64_t offset = llvm::divideCeilSigned(start, workspaceAlignment) * workspaceAlignment;
    reserveWorkspace(start = offset + bytes);
    return makeBuffer(proto::Buffer::WORKSPACE, offset, bytes);
  }

  MLIRContext &context;
  std::string architecture;
  bool allowsTf32;
  std::vector<Emitter> emitters;
  llvm::StringMap<int> numbers;
};

} // namespace

std::unique_ptr<Backend> createGpuBackend(MLIRContext &context, const proto::Strategy &strategy) {
  return std::make_unique<GpuBackend>(context, strategy);
}

} // namespace autopar
