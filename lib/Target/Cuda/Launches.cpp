// Neighbouring threads take neighbouring steps of the loop along which memory is contiguous, so
// that their accesses coalesce. If that loop is parallel, a thread computes whole results. If a
// reduction runs along it, a team does. Where there are too few results to fill a GPU, a reduction
// is done in parts, which a second launch combines; nothing is atomic, so results repeat.

#include "Launches.h"

#include "HeldRows.h"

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
/// Long rows get the largest blocks, so that the rows under way fit in the L2 cache between two
/// stages. A thread then has 64 registers, which suffice for steps of this many instructions.
constexpr int64_t largestBlock = 1024, mostInLargestBlock = 512;

int64_t GpuKernel::countSteps(ArrayRef<int> loops, const TeamStage &stage) const {
  return kernel.getTripCount(loops) /
         (llvm::is_contained(loops, stage.vectorLoop) ? stage.lanes : 1);
}

int64_t GpuKernel::getNumSlots() const {
  return rowTeams > 0 ? rowTeams : countSteps(slotLoops, stages.front()) * parts;
}

int64_t GpuKernel::getNumThreads() const {
  if (team > warpSize)
    return team;
  if (fillsBlocks)
    return blockSize;
  return std::min<int64_t>(blockSize,
                           llvm::divideCeilSigned(getNumSlots() * team, warpSize) * warpSize);
}

int64_t GpuKernel::getNumBlocks() const {
  return llvm::divideCeilSigned(getNumSlots() * team, getNumThreads());
}

int64_t countInstructions(const Stage &stage, int loop) {
  int64_t instructions = 0;
  for (auto [node, isVector] : llvm::zip_equal(stage.nodes, findVarying(stage, loop)))
    if (isVector)
      instructions += node.op ? cast<FusibleOp>(node.op).getCost() + 1 : 1;
  return instructions;
}

int64_t chooseLanes(const Stage &stage, int loop, int64_t size) {
  std::vector<bool> varies = findVarying(stage, loop);
  int64_t lanes = 1, instructions = countInstructions(stage, loop), loaded = 0;
  auto access = [&](Type element, const Linear &offset) {
    if (offset.getCoefficient(loop) == 1)
      lanes = std::max(lanes, 16 / std::max<int64_t>(getByteWidth(element), 2));
  };
  for (auto [node, isVector] : llvm::zip_equal(stage.nodes, varies)) {
    if (isVector && node.kind == Node::Kind::Load) {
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

/// A team runs all stages of a row, and they hand their values on through memory.
static GpuKernel launchByRows(const Kernel &kernel, const std::vector<int> &rowLoops) {
  GpuKernel launch{kernel, rowLoops};
  int64_t steps = 1, instructions = 0;
  for (const Stage &stage : kernel.stages) {
    const TeamStage &own = launch.stages.emplace_back(chooseStage(kernel, stage));
    steps = std::max(steps, launch.countSteps(own.sharesInner ? own.inner : own.outer, own));
    instructions = std::max(instructions, own.lanes * countInstructions(stage, own.vectorLoop));
  }
  bool isLong = steps >= wantedSteps * largestBlock && instructions <= mostInLargestBlock;
  launch.team = isLong ? largestBlock : chooseTeam(steps);
  return launch;
}

static GpuKernel launchSingle(const Kernel &kernel, bool isInBatch) {
  GpuKernel launch{kernel};
  launch.fillsBlocks = isInBatch;
  TeamStage &stage = launch.stages.emplace_back(chooseStage(kernel, kernel.stages.front()));
  launch.slotLoops = std::exchange(stage.outer, {});
  if (stage.sharesInner)
    launch.team = chooseTeam(launch.countSteps(stage.inner, stage));
  if (isInBatch && launch.team > warpSize)
    launch.team = blockSize;
  return launch;
}

/// Makes the reductions of the last stage write a total for each of the `parts`, and adds the
/// launch and then one that combines those.
static void divideReductions(GpuKernel first, int64_t parts, int numTensors, GpuLaunches &chosen) {
  Kernel &kernel = first.kernel;
  Stage &stage = kernel.stages.back();
  first.partLoop = static_cast<int>(kernel.loopSizes.size());
  kernel.loopSizes.push_back(parts);
  Stage second{stage.parallelLoops, {first.partLoop}};
  for (Store &store : stage.stores) {
    if (store.kind != Store::Kind::Reduce)
      continue;
    Store &total = second.stores.emplace_back(store);
    total.value = static_cast<NodeId>(second.nodes.size());
    total.type = store.type ? store.type : stage.nodes[store.value].type;
    store.type = getAccumulatorType(total.type);
    store.offset = store.offset * parts + Linear{.loops = {{first.partLoop, 1}}};
    store.argument = numTensors + static_cast<int>(chosen.temporaries.size());
    second.nodes.push_back({Node::Kind::Load, store.type, {}, store.offset, store.argument});
    chosen.temporaries.push_back(kernel.getTripCount(stage.parallelLoops) * parts *
                                 getByteWidth(store.type));
  }
  GpuKernel combining = launchSingle(
      {.loopSizes = kernel.loopSizes, .stages = {second}, .parameters = kernel.parameters},
      first.fillsBlocks);
  chosen.launches.push_back(std::move(first));
  chosen.launches.push_back(std::move(combining));
}

static void addSingle(const Kernel &kernel, int numTensors, bool isInBatch, GpuLaunches &chosen) {
  GpuKernel first = launchSingle(kernel, isInBatch);
  const Stage &stage = kernel.stages.front();
  const TeamStage &own = first.stages.front();
  int64_t parts = std::min(wantedThreads / (first.getNumSlots() * first.team),
                           first.countSteps(own.inner, own) / (first.team * 2 * wantedSteps));
  const Store &store = stage.stores.front();
  if (mayReorder(stage) && parts >= wantedSteps) {
    first.parts = std::min(static_cast<int64_t>(llvm::bit_floor<uint64_t>(parts)), mostParts);
    return divideReductions(first, first.parts, numTensors, chosen);
  }
  // A thread's lanes must have one owner.
  if (std::vector<bool> varies = findVarying(stage, own.vectorLoop);
      store.kind == Store::Kind::Accumulate &&
      llvm::none_of(store.offset.nodes, [&](const auto &term) { return varies[term.first]; }))
    first.parts = std::clamp<int64_t>(parts, 1, mostOwners);
  chosen.launches.push_back(std::move(first));
}

/// Lengthens a reduction over an odd number of elements to whole vectors, where every load stays
/// inside its tensor, as in a padded row. The added terms are the identity.
static void roundUpReduction(Kernel &kernel, Stage &stage, ArrayRef<int64_t> bytes) {
  constexpr int64_t widest = 8, shortest = 64;
  if (stage.sequentialLoops.size() != 1 || llvm::any_of(stage.stores, [](const Store &store) {
        return store.kind != Store::Kind::Reduce;
      }))
    return;
  int loop = stage.sequentialLoops.front();
  int64_t size = kernel.loopSizes[loop];
  if (size % widest == 0 || size < shortest)
    return;
  auto rounded = static_cast<int64_t>(llvm::alignTo(size, widest));
  for (auto [node, varies] : llvm::zip_equal(stage.nodes, findVarying(stage, loop))) {
    if (node.kind != Node::Kind::Load || !varies)
      continue;
    int64_t last = node.index.constant;
    for (auto [other, coefficient] : node.index.loops)
      last += std::max<int64_t>(coefficient, 0) *
              ((other == loop ? rounded : kernel.loopSizes[other]) - 1);
    if (!node.operands.empty() || !node.index.nodes.empty() ||
        node.index.getCoefficient(loop) != 1 ||
        last >= bytes[node.number] / getByteWidth(node.type))
      return;
  }
  kernel.loopSizes[loop] = rounded;
  auto add = [&](Node node) {
    stage.nodes.push_back(std::move(node));
    return static_cast<NodeId>(stage.nodes.size()) - 1;
  };
  Type boolean = IntegerType::get(stage.nodes.front().type.getContext(), 1);
  NodeId isInside = add({Node::Kind::InRange, boolean, {}, {.loops = {{loop, 1}}}, size});
  for (Store &store : stage.stores) {
    Type type = stage.nodes[store.value].type;
    NodeId identity = add({.kind = Node::Kind::Constant,
                           .type = type,
                           .attribute = getScalarAttr(type, getIdentity(store.combiner))});
    store.value = add({Node::Kind::Select, type, {isInside, store.value, identity}});
  }
}

GpuLaunches chooseLaunches(Kernel kernel, const KernelTensors &tensors, bool isInBatch) {
  GpuLaunches chosen;
  auto numTensors = static_cast<int>(tensors.bytes.size());
  if (kernel.stages.size() > 1) {
    if (std::optional<GpuKernel> held = planHeldRows(kernel)) {
      held->unstored = tensors.unused;
      if (held->rowTeams > 0)
        divideReductions(*held, held->getNumBlocks(), numTensors, chosen);
      else
        chosen.launches.push_back(std::move(*held));
      return chosen;
    }
  }
  for (Stage &stage : kernel.stages)
    roundUpReduction(kernel, stage, tensors.bytes);

  std::vector<int> rowLoops = kernel.rowLoops.value_or(std::vector<int>());
  Kernel byRows = kernel;
  std::erase_if(byRows.stages, std::mem_fn(&Stage::spansRows));
  int64_t rows = kernel.getTripCount(rowLoops);
  bool goesByRows =
      byRows.stages.size() > 1 &&
      (rows >= fewRows || byRows.getNumElements() / rows < longRow * std::ssize(byRows.stages));
  if (goesByRows)
    chosen.launches.push_back(launchByRows(byRows, rowLoops));
  for (Stage stage : kernel.stages) {
    if (goesByRows && !stage.spansRows)
      continue;
    std::vector<int> &loops =
        std::exchange(stage.spansRows, false) ? stage.sequentialLoops : stage.parallelLoops;
    loops.insert(loops.begin(), rowLoops.begin(), rowLoops.end());
    addSingle({.loopSizes = kernel.loopSizes, .stages = {stage}, .parameters = kernel.parameters},
              numTensors, isInBatch, chosen);
  }
  return chosen;
}

} // namespace autopar
