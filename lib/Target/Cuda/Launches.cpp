// Neighbouring threads take neighbouring steps of the loop along which memory is contiguous, so
// that their accesses coalesce. If that loop is parallel, a thread computes whole results. If a
// reduction runs along it, a team does. Where there are too few results to fill a GPU, a reduction
// is done in parts, which a second launch combines; nothing is atomic, so results repeat.

#include "Launches.h"

#include "Target/Emit/Iteration.h"

namespace autopar {

/// About what the largest GPUs run at once.
constexpr int64_t wantedThreads = 1 << 17;
/// A thread takes this many steps before more threads pay.
constexpr int64_t wantedSteps = 4;
constexpr int64_t mostParts = 1024, mostOwners = 256;
/// Bounds on the instructions of one step, and on the bytes that it loads into registers.
constexpr int64_t mostInstructions = 1536, mostLoadedBytes = 384;
/// With fewer and longer rows than these, a block for each would leave most of a GPU idle.
constexpr int64_t fewRows = 128, longRow = 1 << 14;

int64_t GpuKernel::countSteps(ArrayRef<int> loops, const TeamStage &stage) const {
  return kernel.getTripCount(loops) /
         (llvm::is_contained(loops, stage.vectorLoop) ? stage.lanes : 1);
}

int64_t GpuKernel::getNumThreads() const {
  if (team > warpSize)
    return team;
  return std::min<int64_t>(blockSize,
                           llvm::divideCeilSigned(getNumSlots() * team, warpSize) * warpSize);
}

int64_t GpuKernel::getNumBlocks() const {
  return llvm::divideCeilSigned(getNumSlots() * team, getNumThreads());
}

/// The number of lanes that makes the narrowest contiguous access 16 bytes.
static int64_t chooseLanes(const Stage &stage, int loop, int64_t size) {
  std::vector<bool> varies = findVarying(stage, loop);
  int64_t lanes = 1, instructions = 0, loaded = 0;
  auto access = [&](Type element, const Linear &offset) {
    if (offset.getCoefficient(loop) == 1)
      lanes = std::max(lanes, 16 / std::max<int64_t>(getByteWidth(element), 2));
  };
  for (auto [node, isVector] : llvm::zip_equal(stage.nodes, varies)) {
    if (!isVector)
      continue;
    instructions += node.op ? cast<FusibleOp>(node.op).getCost() + 1 : 1;
    if (node.kind == Node::Kind::Load) {
      access(node.type, node.index);
      loaded += std::max<int64_t>(getByteWidth(node.type), 4);
    }
  }
  for (const Store &store : stage.stores)
    access(stage.nodes[store.value].type, store.offset);
  while (lanes > 1 && (size % lanes != 0 || lanes * instructions > mostInstructions ||
                       lanes * loaded > mostLoadedBytes))
    lanes /= 2;
  return lanes;
}

static TeamStage chooseStage(const Kernel &kernel, const Stage &stage) {
  TeamStage own{stage.parallelLoops, stage.sequentialLoops};
  double least = INFINITY;
  for (int loop : llvm::concat<int>(own.outer, own.inner)) {
    bool isInner = llvm::is_contained(own.inner, loop);
    if (double cost = getVectorCost(stage, loop, warpSize);
        cost <= least && (!isInner || mayReorder(stage))) {
      least = cost;
      own.vectorLoop = loop;
      own.sharesInner = isInner;
    }
  }
  for (std::vector<int> *loops : {&own.outer, &own.inner})
    std::ranges::stable_partition(*loops, [&](int loop) { return loop != own.vectorLoop; });
  if (own.vectorLoop != noLoop)
    own.lanes = chooseLanes(stage, own.vectorLoop, kernel.loopSizes[own.vectorLoop]);
  return own;
}

static int64_t chooseTeam(int64_t steps) {
  auto round = [](int64_t count) { return static_cast<int64_t>(llvm::bit_ceil<uint64_t>(count)); };
  return std::clamp(round(steps / wantedSteps), std::min(round(steps), warpSize), blockSize);
}

/// A team runs all stages of a row.
static GpuKernel launchByRows(const Kernel &kernel, const std::vector<int> &rowLoops) {
  GpuKernel launch{kernel, rowLoops};
  for (const Stage &stage : kernel.stages) {
    const TeamStage &own = launch.stages.emplace_back(chooseStage(kernel, stage));
    launch.team = std::max(
        launch.team, chooseTeam(launch.countSteps(own.sharesInner ? own.inner : own.outer, own)));
  }
  return launch;
}

static GpuKernel launchSingle(const Kernel &kernel) {
  GpuKernel launch{kernel};
  TeamStage &stage = launch.stages.emplace_back(chooseStage(kernel, kernel.stages.front()));
  launch.slotLoops = std::exchange(stage.outer, {});
  if (stage.sharesInner)
    launch.team = chooseTeam(launch.countSteps(stage.inner, stage));
  return launch;
}

/// Makes the reductions of `first` write a total for each part, and returns what combines those.
static Kernel divideReductions(GpuKernel &first, int numTensors,
                               std::vector<int64_t> &temporaries) {
  Kernel &kernel = first.kernel;
  Stage &stage = kernel.stages.front();
  first.partLoop = static_cast<int>(kernel.loopSizes.size());
  kernel.loopSizes.push_back(first.parts);
  Stage second{stage.parallelLoops, {first.partLoop}};
  for (Store &store : stage.stores) {
    if (store.kind != Store::Kind::Reduce)
      continue;
    Store &total = second.stores.emplace_back(store);
    total.value = static_cast<NodeId>(second.nodes.size());
    total.type = stage.nodes[store.value].type;
    store.type = getAccumulatorType(total.type);
    store.offset = store.offset * first.parts + Linear{.loops = {{first.partLoop, 1}}};
    store.argument = numTensors + static_cast<int>(temporaries.size());
    second.nodes.push_back({Node::Kind::Load, store.type, {}, store.offset, store.argument});
    temporaries.push_back(kernel.getTripCount(stage.parallelLoops) * first.parts *
                          getByteWidth(store.type));
  }
  return {.loopSizes = kernel.loopSizes, .stages = {second}, .parameters = kernel.parameters};
}

static void addSingle(const Kernel &kernel, int numTensors, GpuLaunches &chosen) {
  GpuKernel first = launchSingle(kernel);
  const Stage &stage = kernel.stages.front();
  const TeamStage &own = first.stages.front();
  int64_t parts = std::min(wantedThreads / (first.getNumSlots() * first.team),
                           first.countSteps(own.inner, own) / (first.team * 2 * wantedSteps));
  const Store &store = stage.stores.front();
  if (mayReorder(stage) && parts >= wantedSteps) {
    first.parts = std::min(static_cast<int64_t>(llvm::bit_floor<uint64_t>(parts)), mostParts);
    Kernel second = divideReductions(first, numTensors, chosen.temporaries);
    chosen.launches.push_back(std::move(first));
    chosen.launches.push_back(launchSingle(second));
    return;
  }
  // A thread's lanes must have one owner.
  if (std::vector<bool> varies = findVarying(stage, own.vectorLoop);
      store.kind == Store::Kind::Accumulate &&
      llvm::none_of(store.offset.nodes, [&](const auto &term) { return varies[term.first]; }))
    first.parts = std::clamp<int64_t>(parts, 1, mostOwners);
  chosen.launches.push_back(std::move(first));
}

GpuLaunches chooseLaunches(const Kernel &kernel, int numTensors) {
  GpuLaunches chosen;
  std::vector<int> rowLoops = kernel.rowLoops.value_or(std::vector<int>());
  int64_t rows = kernel.getTripCount(rowLoops);
  if (kernel.stages.size() > 1 &&
      (rows >= fewRows || kernel.getNumElements() / rows < longRow * std::ssize(kernel.stages))) {
    chosen.launches.push_back(launchByRows(kernel, rowLoops));
    return chosen;
  }
  for (Stage stage : kernel.stages) {
    stage.parallelLoops.insert(stage.parallelLoops.begin(), rowLoops.begin(), rowLoops.end());
    addSingle({.loopSizes = kernel.loopSizes, .stages = {stage}, .parameters = kernel.parameters},
              numTensors, chosen);
  }
  return chosen;
}

} // namespace autopar
