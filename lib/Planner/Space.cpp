#include "Space.h"

#include "ShareChoices.h"
#include "autopar/Strategy/ShardingAxes.h"
#include "autopar/Strategy/Shares.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Interrupt.h"
#include "autopar/Support/Text.h"

namespace autopar {

constexpr int mostMicroBatches = 512;
/// Each of the ranks that divide the experts gathers the tokens of all.
constexpr int64_t mostExpertRanks = 64;
/// A rank's part of a sequence that is split although there are rows enough.
constexpr int64_t fewestTokens = 4096;

Space::Space(const proto::Strategy &given, const Profile &profile, const CostModel &cost,
             std::vector<double> speeds)
    : given(given), profile(profile), cost(cost), speeds(std::move(speeds)),
      choosesSchedule(given.pipeline().schedule().empty()) {
  using enum ScheduleKind;
  if (choosesSchedule) {
    schedules = {{OneForwardOneBackward, 1}, {Interleaved, 2}, {Interleaved, 4}};
    if (given.has_optimizer())
      schedules.insert(schedules.end(), {{ZbH1, 1}, {ZbV, 2}});
    if (auto chunks = static_cast<int>(std::clamp<int64_t>(given.pipeline().chunks(), 1, 1024));
        given.pipeline().has_chunks()) {
      std::erase_if(schedules, [&](const ScheduleChoice &own) { return own.chunks != chunks; });
      if (schedules.empty())
        schedules = {{Interleaved, chunks}};
    }
  } else {
    const proto::Pipeline &own = given.pipeline();
    ScheduleKind kind = parseScheduleKind(toLower(trim(own.schedule())));
    int64_t chunks = own.has_chunks() ? own.chunks() : kind == Interleaved || kind == ZbV ? 2 : 1;
    schedules = {{kind, static_cast<int>(std::clamp<int64_t>(chunks, 1, 1024))}};
  }
  for (int kind : profile.pieces)
    numPieces += profile.kinds[kind].flops > 0 ? 1 : 0;
  if (given.mesh().empty())
    addMeshes(cost.getNumRanks());
  else
    addMesh(given.mesh());
  if (meshes.empty())
    throw Error("auto: no mesh of size " + std::to_string(cost.getNumRanks()) +
                " suits the keys that are set: " + firstRefusal);
}

/// Splitting the rows is cheaper. So the tokens are split only to occupy the ranks that most of the
/// rows leave over, or to make a long row fit.
bool Space::isWorthSplittingTokens(int data, int context) const {
  if (!given.context_parallel().empty())
    return true;
  if (context > profile.length || data > profile.rows)
    return false;
  return (profile.rows < int64_t{data} * context && profile.rows <= int64_t{4} * data) ||
         profile.length >= fewestTokens * context;
}

void Space::addMeshes(int numRanks) {
  bool maySplit = profile.splitsTensors || !given.layouts().empty();
  for (int tensor = 1; tensor <= (maySplit ? numRanks : 1); ++tensor) {
    for (int stages = 1; stages <= std::max(numPieces, 1) && tensor * stages <= numRanks;
         ++stages) {
      if (numRanks % (tensor * stages) != 0)
        continue;
      int rest = numRanks / tensor / stages;
      for (int context = 1; context <= rest; ++context) {
        if (rest % context != 0 ||
            (context > 1 && !isWorthSplittingTokens(rest / context, context)))
          continue;
        int data = rest / context;
        for (int experts = 1;
             experts <= std::clamp<int64_t>(profile.numExperts, 1, mostExpertRanks); ++experts) {
          if (data % experts != 0)
            continue;
          // In the order of their names, which is the usual one.
          std::vector<std::string> axes;
          for (auto [name, size] : {std::pair{"dp=", data / experts},
                                    {"pp=", stages},
                                    {"sep=", context},
                                    {"tp=", tensor}})
            if (size > 1)
              axes.push_back(name + std::to_string(size));
          addOrders(std::move(axes), experts);
        }
      }
    }
  }
}

/// `ep` communicates in every layer, so only `tp` may vary faster.
void Space::addOrders(std::vector<std::string> axes, int experts) {
  do {
    std::vector<std::string> all = axes;
    if (experts > 1)
      all.insert(all.end() - (!all.empty() && all.back().starts_with("tp=") ? 1 : 0),
                 "ep=" + std::to_string(experts));
    addMesh(llvm::join(all, ","));
  } while (std::ranges::next_permutation(axes).found);
}

Space::MeshChoice Space::describe(const proto::Strategy &strategy) const {
  Mesh mesh = autopar::getMesh(strategy);
  auto getRoute = [&](const Axes &axes) { return cost.getRoute(mesh.getGroup(0, axes)); };
  Axes context = dist::getAxes(mesh, {AxisRole::Context});
  Axes stages = dist::getPipelineAxes(mesh), tensor = dist::getAxes(mesh, {AxisRole::Tensor});
  int64_t degree = findShardingAxis(mesh).value_or(Axis()).size;
  if (given.sharding().degree() > 0)
    degree = std::min(degree, given.sharding().degree());
  auto count = [](const Axes &axes) { return static_cast<int>(getGroupSize(axes)); };
  Axes experts = profile.numExperts > 0 ? dist::getExpertAxes(mesh) : Axes();
  auto getReplicas = [&](const Axes &taken) -> MeshChoice::Replicas {
    return {count(subtract(normalize(getShardingAxes(mesh, degree)), taken)),
            getRoute(subtract(dist::getBatchAxes(mesh), taken))};
  };
  return {strategy.mesh(),
          count(dist::getSampleAxes(mesh)),
          count(context),
          count(stages),
          count(tensor),
          count(experts),
          getRoute(context),
          getRoute(stages),
          getRoute(tensor),
          getRoute(experts),
          {getReplicas({}), getReplicas(experts)},
          strategy.shares(),
          getRelativeShares(stages.empty() ? Axis() : stages.front()),
          findWorkers(mesh, cost, profile.rows)};
}

void Space::add(MeshChoice choice) {
  // Another order of the axes is another plan only if it uses other links or devices.
  auto getTraits = [](const MeshChoice &x) {
    return std::tie(x.contextRoute, x.stageRoute, x.tensorRoute, x.expertRoute, x.replicas,
                    x.stageShares, x.workers);
  };
  if (llvm::any_of(meshes,
                   [&](const auto &other) { return getTraits(other) == getTraits(choice); }))
    return;
  meshes.push_back(std::move(choice));
  try {
    Candidate simplest{static_cast<int>(meshes.size()) - 1};
    for (Key key : llvm::drop_begin(keys))
      simplest.*key = getValues(key, simplest).front();
    getStrategy(simplest);
  } catch (const Error &) {
    meshes.pop_back();
    throw;
  }
}

void Space::addMesh(const std::string &text) {
  checkInterrupt();
  if (isMixed(given) && given.mesh().empty() && !text.starts_with("dp="))
    return;
  proto::Strategy strategy = given;
  strategy.set_mesh(text);
  try {
    for (const proto::Strategy &shared : proposeShares(strategy, cost, speeds, profile.rows))
      add(describe(shared));
  } catch (const Error &error) {
    if (!given.mesh().empty())
      throw;
    if (firstRefusal.empty())
      firstRefusal = error.what();
  }
}

SmallVector<int> Space::getValues(Key key, const Candidate &candidate) const {
  auto upTo = [](size_t end) { return llvm::to_vector(llvm::seq(static_cast<int>(end))); };
  if (key == &Candidate::mesh)
    return upTo(meshes.size());
  const MeshChoice &mesh = getMesh(candidate);
  if (key == &Candidate::schedule) {
    auto values =
        llvm::filter_to_vector(upTo(mesh.stages > 1 ? schedules.size() : 1), [&](int index) {
          int chunks = mesh.stages * schedules[index].chunks, cuts = given.pipeline().cuts_size();
          return cuts > 0 ? chunks == cuts + 1 : chunks <= numPieces;
        });
    return values.empty() ? upTo(1) : values;
  }
  if (key == &Candidate::sequenceParallel)
    return given.has_sequence_parallel() ? SmallVector<int>{given.sequence_parallel()}
                                         : upTo(mesh.tensor > 1 ? 2 : 1);
  if (key == &Candidate::recomputedQuarters)
    return given.has_recompute() ? SmallVector<int>{4}
                                 : upTo(given.has_optimizer() && !profile.blocks.empty() ? 5 : 1);
  if (key == &Candidate::stage) {
    if (given.sharding().has_stage())
      return {static_cast<int>(std::clamp<int64_t>(given.sharding().stage(), 0, 3))};
    if (given.has_sharding())
      return given.sharding().has_prefetch() || !given.has_optimizer() ? SmallVector<int>{3}
                                                                       : SmallVector<int>{1, 2, 3};
    return mesh.replicas[Profile::Dense].shards == 1 ? upTo(1)
           : given.has_optimizer()                   ? upTo(4)
                                                     : SmallVector<int>{0, 3};
  }
  if (given.has_micro_batches())
    return {static_cast<int>(std::clamp<int64_t>(given.micro_batches(), 1, 1 << 16))};
  // Micro-batches of all samples, of half as many, and so on.
  int64_t rows = std::ranges::max(mesh.workers, {}, &Worker::rows).rows;
  SetVector<int> counts;
  for (int64_t parts = 1; parts < 2 * rows && parts <= mostMicroBatches; parts *= 2)
    counts.insert(
        static_cast<int>(llvm::divideCeilSigned(rows, llvm::divideCeilSigned(rows, parts))));
  return SmallVector<int>(counts.getArrayRef());
}

std::vector<Candidate> Space::getAll() const {
  std::vector<Candidate> all(1);
  for (Key key : keys) {
    std::vector<Candidate> longer;
    for (Candidate candidate : all) {
      for (int value : getValues(key, candidate)) {
        candidate.*key = value;
        longer.push_back(candidate);
      }
    }
    all = std::move(longer);
  }
  return all;
}

Candidate Space::getNeighbour(Candidate candidate, std::mt19937_64 &random) const {
  Key first = keys[random() % keys.size()], second = keys[random() % keys.size()];
  for (Key key : keys)
    if (SmallVector<int> values = getValues(key, candidate);
        key == first || key == second || !llvm::is_contained(values, candidate.*key))
      candidate.*key = values[random() % values.size()];
  return candidate;
}

/// Evenly spread blocks, so that every stage has its share.
void Space::addRecompute(int quarters, proto::Strategy &strategy) const {
  SetVector<StringRef> modules;
  for (auto [number, block] : llvm::enumerate(profile.blocks))
    if (static_cast<int>(number * quarters % 4) < quarters)
      modules.insert(block);
  std::set<std::string> kinds;
  for (StringRef module : modules)
    if (quarters < 4 || kinds.insert(getModuleKind(module)).second)
      strategy.mutable_recompute()->add_modules(quarters < 4 ? module.str()
                                                             : getModuleKind(module));
}

proto::Strategy Space::getStrategy(const Candidate &candidate) const {
  proto::Strategy strategy = given;
  strategy.clear_auto_();
  strategy.set_mesh(getMesh(candidate).text);
  *strategy.mutable_shares() = getMesh(candidate).shares;
  strategy.set_sequence_parallel(candidate.sequenceParallel != 0);
  if (!given.has_micro_batches())
    strategy.set_micro_batches(candidate.microBatches);
  if (!given.sharding().has_stage() && candidate.stage > 0)
    strategy.mutable_sharding()->set_stage(candidate.stage);
  if (!given.has_recompute())
    addRecompute(candidate.recomputedQuarters, strategy);
  if (choosesSchedule && getMesh(candidate).stages > 1) {
    strategy.mutable_pipeline()->set_schedule(std::string(getName(getSchedule(candidate).kind)));
    if (!given.pipeline().has_chunks())
      strategy.mutable_pipeline()->set_chunks(getSchedule(candidate).chunks);
  }
  completeStrategy(strategy);
  return strategy;
}

} // namespace autopar
