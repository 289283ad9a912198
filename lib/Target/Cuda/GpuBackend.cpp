#include "Kernels.h"
#include "Nvptx.h"
#include "Resources.h"
#include "autopar/Core/Executable.h"
#include "autopar/Dialect/Experts.h"
#include "autopar/Executable/Staging.h"
#include "autopar/Support/Error.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringMap.h"

namespace autopar {
namespace {

/// cuBLASLt wants its workspace aligned so.
constexpr int64_t workspaceAlignment = 256;
constexpr int64_t widestAccess = 16;

/// A kernel's parameters may take 32,764 bytes. The bound on its distinct parts limits its code.
constexpr size_t mostAddresses = 4000, mostBatchParts = 16;

/// Frames are aligned, but the members of a bucket lie side by side. A result may lie where an
/// operand does.
std::vector<ArgumentFacts> getFacts(ArrayRef<proto::Buffer> buffers,
                                    function_ref<bool(size_t)> isWritten) {
  std::vector<ArgumentFacts> facts;
  for (const proto::Buffer &buffer : buffers) {
    bool changes = llvm::any_of(llvm::enumerate(buffers), [&](auto other) {
      return isWritten(other.index()) && other.value().frame() == buffer.frame() &&
             overlap(other.value(), buffer);
    });
    facts.push_back(
        {static_cast<int64_t>(llvm::MinAlign(buffer.offset() | buffer.step(), widestAccess)),
         !changes});
  }
  return facts;
}

std::string getKey(ArrayRef<ArgumentFacts> facts) {
  std::string key;
  for (auto [alignment, isConstant] : facts)
    key += static_cast<char>(2 * alignment + (isConstant ? 1 : 0));
  return key;
}

/// One launch of a kernel.
struct PlannedLaunch {
  EqualLaunches code;
  /// Equal for two launches only if they have the same code.
  std::string key;
  SmallVector<proto::Buffer> arguments;

  void addWork(proto::Launch &launch) const {
    const GpuKernel &own = code.launch;
    auto staysInRegisters = [&](int64_t argument, bool isWritten) {
      return isWritten ? llvm::is_contained(own.unstored, argument)
                       : own.holdsRows && own.kernel.writes(argument);
    };
    auto getCost = [&](FusibleOp op) {
      if (isa<ap::PhiloxOp>(op) && own.stages.front().lanes >= 4)
        return op.getCost() / 4;
      if (auto tanh = dyn_cast<ap::TanhOp>(*op); tanh && tanh.getApproximate())
        return 1;
      return isa<ap::ExpOp>(op) && !elementOf(op->getResult(0)).isF64() ? 8 : op.getCost();
    };
    describeWork(own.kernel, launch, {staysInRegisters, getCost});
  }
};

class GpuBackend final : public Backend {
public:
  GpuBackend(MLIRContext &context, const proto::Strategy &strategy)
      : context(context), architecture(strategy.cuda_arch()), allowsTf32(strategy.tf32()) {}

  /// Some kernels take several launches. The first of each is in one batch, and so on.
  std::vector<proto::Launch> launch(ArrayRef<KernelCall> calls, int64_t workspaceStart) override {
    std::vector<std::vector<PlannedLaunch>> rounds;
    for (const KernelCall &call : calls) {
      std::vector<PlannedLaunch> own = plan(call, workspaceStart, calls.size() > 1);
      rounds.resize(std::max(rounds.size(), own.size()));
      for (auto [round, part] : llvm::zip(rounds, own))
        round.push_back(std::move(part));
    }
    std::vector<proto::Launch> launches;
    for (const std::vector<PlannedLaunch> &round : rounds) {
      llvm::MapVector<StringRef, SmallVector<const PlannedLaunch *>> alike;
      for (const PlannedLaunch &part : round)
        alike[part.key].push_back(&part);
      SmallVector<const PlannedLaunch *> batch;
      size_t addresses = 0, parts = 0;
      for (const auto &[key, members] : alike) {
        for (const PlannedLaunch *part : members) {
          if (!batch.empty() && (addresses + part->arguments.size() > mostAddresses ||
                                 (parts == mostBatchParts && batch.back()->key != key))) {
            launches.push_back(addBatch(std::exchange(batch, {})));
            addresses = parts = 0;
          }
          parts += batch.empty() || batch.back()->key != key ? 1 : 0;
          addresses += part->arguments.size();
          batch.push_back(part);
        }
      }
      launches.push_back(addBatch(batch));
    }
    return launches;
  }

  std::optional<proto::Launch> findKernel(const proto::LibraryCall &call) override {
    if (call.routine() != "top_k")
      return std::nullopt;
    const proto::LibraryCall::Operand &input = call.inputs(0), &positions = call.outputs(0);
    int64_t length = *input.shape().rbegin(), k = *positions.shape().rbegin();
    proto::Launch launch =
        add("top " + std::to_string(k) + " of " + std::to_string(length),
            llvm::product_of(input.shape()) / length, blockSize,
            {input.view().buffer(), positions.view().buffer()},
            [=](ModuleOp module, StringRef symbol) { emitTopK(module, symbol, length, k); });
    launch.set_elements(llvm::product_of(input.shape()));
    launch.set_bytes(call.cost().bytes());
    return launch;
  }

  std::vector<proto::Instruction>
  expand(LibraryOp op, function_ref<proto::LibraryCall::Operand(Value)> getOperand,
         int64_t workspaceStart) override {
    auto rows = dyn_cast<exec::AddRowsOp>(*op);
    if (!rows && !ExpertsParts::isExperts(op))
      return {};
    auto take = [&](int64_t bytes) { return takeWorkspace(workspaceStart, bytes); };
    auto launchCustom = [&](const CustomKernel &kernel, ArrayRef<proto::Buffer> arguments) {
      std::vector<ArgumentFacts> facts =
          getFacts(arguments, [&](size_t number) { return number >= kernel.numInputs; });
      return add(kernel.key + getKey(facts), kernel.getNumBlocks(), kernel.getNumThreads(),
                 arguments, [=](ModuleOp module, StringRef symbol) {
                   CustomKernelBuilder builder(module, symbol, kernel, facts);
                   kernel.build(builder);
                 });
    };
    GpuResources resources{getOperand, take, launchCustom, allowsTf32};
    return rows ? expandAddRows(rows, resources) : expandExperts(op, resources);
  }

  proto::Buffer takeWorkspace(int64_t &start, int64_t bytes) override {
    int64_t offset = llvm::divideCeilSigned(start, workspaceAlignment) * workspaceAlignment;
    workspaceEnd = std::max(workspaceEnd, start = offset + bytes);
    return makeBuffer(proto::Buffer::WORKSPACE, offset, bytes);
  }

  int64_t exchangeWorkspaceBytes(int64_t bytes) override {
    return std::exchange(workspaceEnd, bytes);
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

  std::vector<PlannedLaunch> plan(const KernelCall &call, int64_t &workspaceStart, bool isInBatch) {
    size_t first = call.kernel->parameters.empty() ? 0 : 1;
    SmallVector<proto::Buffer> arguments = call.arguments;
    KernelTensors tensors{{}, call.unused};
    for (const proto::Buffer &buffer : llvm::drop_begin(arguments, first))
      tensors.bytes.push_back(buffer.bytes());
    GpuLaunches chosen = chooseLaunches(*call.kernel, tensors, isInBatch);
    for (int64_t bytes : chosen.temporaries)
      arguments.push_back(takeWorkspace(workspaceStart, bytes));
    std::vector<PlannedLaunch> planned;
    for (GpuKernel &part : chosen.launches) {
      std::vector<ArgumentFacts> facts =
          getFacts(ArrayRef(arguments).drop_front(first),
                   [&](size_t number) { return part.kernel.writes(static_cast<int64_t>(number)); });
      std::string key = part.kernel.getKey() + getKey(facts) + (isInBatch ? "+" : "-") +
                        std::to_string(part.team) + (part.holdsRows ? " held " : " ");
      for (int output : part.unstored)
        key += std::to_string(output) + " ";
      planned.push_back({{std::move(part), std::move(facts)}, std::move(key), arguments});
    }
    return planned;
  }

  /// Those with equal keys are neighbours.
  proto::Launch addBatch(ArrayRef<const PlannedLaunch *> members) {
    std::vector<EqualLaunches> all;
    SmallVector<proto::Buffer> arguments;
    std::string key;
    int64_t blocks = 0;
    for (const PlannedLaunch *previous = nullptr; const PlannedLaunch *member : members) {
      bool isSame = previous != nullptr && previous->key == member->key;
      if (isSame)
        ++all.back().count;
      else
        all.push_back(member->code);
      key += isSame ? "=" : std::to_string(member->key.size()) + ":" + member->key;
      blocks += member->code.launch.getNumBlocks();
      arguments.append(member->arguments);
      previous = member;
    }
    bool isAlone = members.size() == 1;
    int64_t threads = all.front().launch.getNumThreads();
    proto::Launch launch = add(key, blocks, threads, arguments,
                               [isAlone, all = std::move(all)](ModuleOp module, StringRef symbol) {
                                 if (isAlone)
                                   emitGpuKernel(module, symbol, all.front());
                                 else
                                   emitGpuBatch(module, symbol, all);
                               });
    launch.set_packs_arguments(!isAlone);
    for (const PlannedLaunch *member : members)
      member->addWork(launch);
    return launch;
  }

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

  MLIRContext &context;
  std::string architecture;
  bool allowsTf32;
  int64_t workspaceEnd = 0;
  std::vector<Emitter> emitters;
  llvm::StringMap<int> numbers;
};

} // namespace

std::unique_ptr<Backend> createGpuBackend(MLIRContext &context, const proto::Strategy &strategy) {
  return std::make_unique<GpuBackend>(context, strategy);
}

} // namespace autopar
