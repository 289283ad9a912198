#include "autopar/Runtime/Trainer/LocalRanks.h"

#include "Runtime/Checkpoint/Training.h"
#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"

#include <algorithm>
#include <map>
#include <utility>

namespace autopar {

static Executables requireAny(Executables executables) {
  if (executables.empty())
    throw Error("a trainer needs an executable, but the list is empty");
  if (std::ranges::count(executables, nullptr) > 0)
    throw Error("an executable in the list is null");
  return executables;
}

static std::unique_ptr<World> createWorld(const WorldOptions &options,
                                          const LoadedExecutable &executable) {
  int numRanks = executable.getMesh().getNumRanks();
  if (!isMixed(executable.getMessage()))
    return createWorld(options, numRanks, isForGpu(executable.getMessage()));
  std::vector<int> gpuRanks;
  for (int rank = 0; rank < numRanks; ++rank)
    if (executable.isOnGpu(rank))
      gpuRanks.push_back(rank);
  return createMixedWorld(options, numRanks, gpuRanks);
}

LocalRanks::LocalRanks(Executables loaded, const TrainerOptions &options)
    : executables(requireAny(std::move(loaded))),
      world(createWorld(options.world, getExecutable())) {
  requireSameExecutables();
  start([&] {
    requireSharedState(executables);
    localAxes = checkpoint::Training(getExecutable()).localAxes;
    allocate(options);
  });
}

void LocalRanks::start(FunctionRef<void()> prepare) {
  bool replayAlike = world->agree("start-up", [&] {
    prepare();
    return devices.front()->replaysEntries() ? UINT64_MAX : 0;
  });
  for (size_t index = 0; index < devices.size(); ++index) {
    // A graph cannot hold the host's part of a collective with CPUs.
    if (!replayAlike || isMixed(getExecutable().getMessage()))
      devices[index]->forgoReplay();
    Transport &transport = *world->getTransports()[index];
    size_t bytes = arenas[index].stagingBytes;
    try {
      devices[index]->connect(transport, {arenas[index].staging.get(), bytes});
    } catch (const std::exception &error) {
      fail(error.what());
    }
  }
}

void LocalRanks::add(std::shared_ptr<const LoadedExecutable> executable) {
  int known = getNumShapes();
  bool isRebound = false;
  executables.push_back(std::move(executable));
  try {
    requireSameExecutables();
    world->together("adding an executable", [&] {
      requireAddable(executables);
      load(known);
    });
    isRebound = true;
    start([&] { rebind(); });
  } catch (const Error &) {
    if (isRebound) {
      std::scoped_lock lock(executorsMutex);
      executors.clear();
    }
    executables.resize(known);
    kernels.resize(known);
    try {
      if (isRebound)
        start([&] { rebind(); });
    } catch (const Error &error) {
      fail(error.what());
    }
    throw;
  }
}

void LocalRanks::requireSameExecutables() const {
  if (world->getNumProcesses() == 1)
    return;
  std::string own;
  for (const auto &executable : executables) {
    // The report's predictions and the strategy's paths depend on the machine that compiled it.
    proto::Executable code = executable->getMessage();
    code.clear_report();
    code.clear_strategy();
    own += std::to_string(getChecksum(code.SerializeAsString())) + " ";
  }
  std::vector<std::string> hashes = world->gather(own, "comparing executables");
  if (auto other = std::ranges::adjacent_find(hashes, std::not_equal_to()); other != hashes.end())
    throw Error("rank " + std::to_string(other - hashes.begin() + 1) +
                " holds another executable than rank 0; give every rank the same file, or the same "
                "program, strategy and cpu_features" +
                (executables.size() > 1 ? ", in the same order" : ""));
}

bool LocalRanks::isOnGpu(size_t index) const {
  return getExecutable().isOnGpu(world->getTransports()[index]->getRank());
}

bool LocalRanks::hasGpu() const {
  for (size_t index = 0; index < world->getTransports().size(); ++index)
    if (isOnGpu(index))
      return true;
  return false;
}

/// A process has at most one GPU, which takes the host's tensors too.
Device &LocalRanks::getAdmittingDevice() const {
  return *devices[isOnGpu(0) ? devices.size() - 1 : 0];
}

void LocalRanks::createDevices(const TrainerOptions &options) {
  const LoadedExecutable &executable = getExecutable();
  int numCpus = static_cast<int>(world->getTransports().size()) - (hasGpu() ? 1 : 0);
  if (options.stream != nullptr && !hasGpu() && !isMixed(executable.getMessage()))
    throw Error("a CUDA stream is given, but the executable is for CPUs");
  if (options.allocator && hasGpu() && numCpus > 0)
    throw Error("one allocator cannot supply both CPU ranks and a GPU; give none, or start a "
                "process for each rank");
  if (numCpus > 0) {
    std::vector<int> sharers = world->getRanksOnCores();
    size_t numGpus = std::erase_if(sharers, [&](int rank) { return executable.isOnGpu(rank); });
    devices = createCpuDevices(numCpus, static_cast<int>(sharers.size()), options.allocator,
                               static_cast<int>(numGpus));
  }
  for (size_t index = 0; index < world->getTransports().size(); ++index)
    if (isOnGpu(index))
      devices.insert(devices.begin() + static_cast<ptrdiff_t>(index),
                     createGpuDevice({world->getGpu(), options.stream, options.allocator,
                                      switches.usesGraphs, switches.usesCudnn,
                                      switches.usesGroupedMatmul, switches.usesEpilogues}));
}

std::vector<const proto::Program *> LocalRanks::getPrograms(int rank, int numShapes) const {
  std::vector<const proto::Program *> programs;
  programs.reserve(numShapes);
  for (int shape = 0; shape < numShapes; ++shape)
    programs.push_back(&getExecutable(shape).getProgram(rank));
  return programs;
}

int64_t LocalRanks::getRequiredBytes(size_t index, int numShapes) const {
  int own = world->getTransports()[index]->getRank();
  int64_t bytes = 0;
  for (int rank : isOnGpu(index) ? std::vector{own} : world->getRanksOnNode())
    if (numShapes > 0 && bytes < int64_t{1} << 60 &&
        getExecutable().isOnGpu(rank) == isOnGpu(index))
      bytes += Arenas::getRequiredBytes(getPrograms(rank, numShapes), *devices[index]);
  return bytes;
}

void LocalRanks::load(int known) {
  kernels.resize(executables.size());
  std::array<bool, 2> isLoaded{};
  for (size_t index = 0; index < devices.size(); ++index) {
    size_t kind = isOnGpu(index) ? 1 : 0;
    // Devices that were made together share their kernels and their memory.
    if (std::exchange(isLoaded[kind], true))
      continue;
    for (int shape = known; shape < getNumShapes(); ++shape) {
      const LoadedExecutable &executable = getExecutable(shape);
      const proto::Program &program =
          executable.getProgram(world->getTransports()[index]->getRank());
      kernels[shape][kind] = devices[index]->load(getKernels(executable.getMessage(), program));
    }
    if (!hasOwnAllocator)
      devices[index]->requireMemory(getRequiredBytes(index, getNumShapes()) -
                                    getRequiredBytes(index, known));
  }
}

void LocalRanks::allocate(const TrainerOptions &options) {
  switches = DebugSwitches::fromEnvironment();
  hasOwnAllocator = static_cast<bool>(options.allocator);
  createDevices(options);
  load(0);
  for (size_t index = 0; index < devices.size(); ++index)
    arenas.push_back(Arenas::allocate(
        getPrograms(world->getTransports()[index]->getRank(), getNumShapes()), *devices[index]));
  createExecutors();
  timings.resize(devices.size());
  // A GPU would be idle while another thread wakes up to launch its work.
  if (hasGpu() && devices.size() == 1)
    return;
  // Polling would take a core from the ranks, or from the caller between steps.
  threads =
      std::make_unique<Workers>(static_cast<int>(devices.size()), std::chrono::microseconds(0));
}

void LocalRanks::createExecutors() {
  executors.resize(executables.size());
  for (size_t index = 0; index < devices.size(); ++index) {
    Transport &transport = *world->getTransports()[index];
    for (int shape = 0; shape < getNumShapes(); ++shape)
      executors[shape].push_back(std::make_unique<Executor>(
          getExecutable(shape), *devices[index], transport, arenas[index],
          kernels[shape][isOnGpu(index) ? 1 : 0], switches,
          findStateShifts(getExecutable(), getExecutable(shape), transport.getRank())));
  }
}

void LocalRanks::rebind() {
  std::scoped_lock lock(executorsMutex);
  executors.clear();
  for (size_t index = 0; index < devices.size(); ++index)
    arenas[index].reallocate(getPrograms(world->getTransports()[index]->getRank(), getNumShapes()),
                             *devices[index]);
  createExecutors();
}

void LocalRanks::run(FunctionRef<void(int, Executor &)> job, int shape) {
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  std::atomic_flag hasFailed;
  auto runRank = [&](int index) {
    Transport &transport = *world->getTransports()[index];
    try {
      Clock::time_point begin = Clock::now();
      std::chrono::nanoseconds blocked = transport.getBlockedTime();
      job(index, *executors[shape][index]);
      timings[index].seconds += Seconds(Clock::now() - begin).count();
      timings[index].blockedSeconds += Seconds(transport.getBlockedTime() - blocked).count();
    } catch (const std::exception &error) {
      // Later errors only echo the abort.
      if (!hasFailed.test_and_set()) {
        transport.abort(error.what());
        failure = error.what();
      }
    }
  };
  if (threads)
    threads->runOnEach(runRank);
  else
    runRank(0);
  if (hasFailed.test())
    throw Error(failure);
}

void LocalRanks::resetTimings() { std::ranges::fill(timings, Timings::Rank()); }

void LocalRanks::gatherState(int index, std::byte *target) const {
  const TensorSpec &spec = getExecutable().getState()[index];
  DLDataType type = getHostType(spec.dtype);
  int64_t replicas = getGroupSize(localAxes);
  if (replicas == 1 || (type.code != kDLFloat && type.code != kDLBfloat) ||
      overlap(spec.layout.getSplitAxes(), localAxes))
    return gatherCopy(index, -1, target);

  // One replica comes at a time, and nothing is added up while all have been equal.
  Shape flat = {target != nullptr ? Shard::full(spec.shape).getNumElements() : 0};
  std::vector<std::byte> copy(flat.front() * getByteWidth(spec.dtype));
  std::vector<double> total, term;
  auto add = [&](const std::byte *data, int64_t times) {
    total.resize(flat.front());
    term.resize(flat.front());
    extractShard(makeTensor(data, type, flat), Shard::full(flat), proto::F64,
                 reinterpret_cast<std::byte *>(term.data()));
    for (size_t i = 0; i < total.size(); ++i)
      total[i] += term[i] * static_cast<double>(times);
  };
  gatherCopy(index, 0, target);
  for (int64_t replica = 1; replica < replicas; ++replica) {
    gatherCopy(index, replica, target != nullptr ? copy.data() : nullptr);
    if (total.empty() && std::equal(copy.begin(), copy.end(), target))
      continue;
    if (total.empty())
      add(target, replica);
    add(copy.data(), 1);
  }
  if (total.empty())
    return;
  for (double &value : total)
    value /= static_cast<double>(replicas);
  extractShard(makeTensor(total.data(), getHostType(proto::F64), flat), Shard::full(flat),
               spec.dtype, target);
}

void LocalRanks::gatherCopy(int index, int64_t replica, std::byte *target) const {
  const TensorSpec &spec = getExecutable().getState()[index];
  const Mesh &mesh = getExecutable().getMesh();
  int64_t width = getByteWidth(spec.dtype);
  Shard full = Shard::full(spec.shape);
  auto place = [&](const Shard &shard, const std::byte *data) {
    if (target != nullptr)
      copyShard(shard, shard, data, full, target, width);
  };

  // Each distinct shard comes from the first rank that holds it.
  std::map<Shard, int> holders;
  for (int rank = 0; rank < mesh.getNumRanks(); ++rank)
    if (Shard shard = getShard(spec.layout, mesh, rank);
        shard.getNumElements() > 0 && (replica < 0 || mesh.getIndex(rank, localAxes) == replica))
      holders.try_emplace(std::move(shard), rank);
  std::string own;
  for (const std::unique_ptr<Executor> &executor : getExecutors()) {
    auto holder = holders.find(executor->getStateShard(index));
    if (holder == holders.end() || holder->second != executor->getRank())
      continue;
    const proto::Buffer &buffer = getExecutable().getProgram(holder->second).state(index);
    if (world->getNumProcesses() == 1)
      place(holder->first, executor->read(buffer));
    else
      own.assign(reinterpret_cast<const char *>(executor->read(buffer)), buffer.bytes());
  }
  if (world->getNumProcesses() == 1)
    return;
  // Several processes have one rank each.
  std::vector<std::string> parts = world->gather(own, "gathering '" + spec.getName() + "'");
  for (const auto &[shard, rank] : holders) {
    if (std::ssize(parts[rank]) != shard.getNumElements() * width)
      throw Error("rank " + std::to_string(rank) + " did not ask for '" + spec.getName() +
                  "'; every process must make the same calls");
    place(shard, reinterpret_cast<const std::byte *>(parts[rank].data()));
  }
}

void LocalRanks::fail(const std::string &reason) {
  failure = reason;
  world->getTransports().front()->abort(reason);
  throw Error(failure);
}

void LocalRanks::abort(const std::string &reason) {
  isAborted = true;
  world->getTransports().front()->abort(reason);
  std::scoped_lock lock(executorsMutex);
  for (const auto &ofShape : executors)
    for (const std::unique_ptr<Executor> &executor : ofShape)
      executor->stop();
}

void LocalRanks::requireHealthy() const {
  if (isAborted)
    throw Error("the trainer is unusable, since it was aborted");
  if (!failure.empty())
    throw Error("the trainer is unusable after an earlier error: " + failure);
}

} // namespace autopar
