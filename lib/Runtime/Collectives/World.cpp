#include "autopar/Runtime/Collectives/World.h"

#include "Factories.h"
#include "Timeout.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Launcher.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <numeric>

namespace autopar {

static std::string describeOtherCall(int64_t process, std::string_view purpose) {
  return "rank " + std::to_string(process) + " is not " + std::string(purpose) +
         "; every process must make the same calls";
}

void World::together(std::string_view purpose, FunctionRef<void()> attempt) {
  agree(purpose, [&] {
    attempt();
    return uint64_t{0};
  });
}

bool World::agree(std::string_view purpose, FunctionRef<uint64_t()> attempt) {
  if (getNumProcesses() == 1) {
    attempt();
    return true;
  }
  // The number that a process sends if it has failed. Checksums travel as numbers below it, so
  // neither can be taken for a size.
  constexpr int64_t failed = -1;
  int64_t own = failed;
  std::string failure;
  try {
    own = failed - 1 - static_cast<int64_t>(attempt() >> 2);
  } catch (const std::exception &error) {
    failure = "rank " + std::to_string(getTransports().front()->getRank()) + ": " + error.what();
  }
  std::span<const int64_t> all = gatherNumbers(own, purpose);
  if (auto size = std::ranges::find_if(all, [](int64_t number) { return number >= 0; });
      size != all.end())
    throw Error(describeOtherCall(size - all.begin(), purpose));
  if (auto first = std::ranges::find(all, failed); first != all.end()) {
    auto process = first - all.begin();
    throw Error(gather(failure, purpose)[process]);
  }
  return std::ranges::count(all, own) == std::ssize(all);
}

void World::requireSizes(std::span<const int64_t> numbers, std::string_view purpose) {
  if (auto other = std::ranges::find_if(numbers, [](int64_t number) { return number < 0; });
      other != numbers.end())
    throw Error(describeOtherCall(other - numbers.begin(), purpose));
}

namespace {

class ThreadWorld final : public World {
public:
  ThreadWorld(int numRanks, double timeoutSeconds)
      : transports(createThreadTransports(numRanks, timeoutSeconds)) {}

  int getProcess() const override { return 0; }
  int getNumProcesses() const override { return 1; }
  std::span<const std::unique_ptr<Transport>> getTransports() override { return transports; }
  std::vector<int> getRanksOnCores() const override { return getRanksOnNode(); }

  std::vector<int> getRanksOnNode() const override {
    std::vector<int> ranks(transports.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  std::vector<std::string> gather(std::string_view bytes, std::string_view) override {
    return {std::string(bytes)};
  }

  std::span<const int64_t> gatherNumbers(int64_t own, std::string_view) override {
    number = own;
    return {&number, 1};
  }

private:
  std::vector<std::unique_ptr<Transport>> transports;
  int64_t number = 0;
};

} // namespace

static void checkChoice(const WorldOptions &options, bool isForGpu) {
  const std::string &name = options.transport;
  if (!name.empty() && name != "threads" && name != "mpi" && name != "gloo" && name != "nccl")
    throw Error("there is no transport " + quote(name) +
                "; use 'threads', 'mpi', 'gloo' or 'nccl'");
  if (isForGpu && !name.empty() && name != "nccl")
    throw Error("the transport " + quote(name) +
                " is for CPUs, but the executable is for GPUs; use 'nccl', which is its default "
                "and also runs under mpirun");
  if (!isForGpu && (name == "nccl" || options.ncclCommunicator != nullptr || options.gpu))
    throw Error((options.gpu ? "a GPU is chosen" : "the transport 'nccl' is for GPUs") +
                std::string(", but the executable is for CPUs; use 'threads' or 'mpi', or compile "
                            "it with the target 'cuda'"));
  if ((name == "threads" || name == "gloo") && options.mpiCommunicator)
    throw Error("an MPI communicator is given, but the transport is " + quote(name));
}

std::string chooseTransport(int numRanks, bool isForGpu) {
  std::optional<Launcher> launcher = findLauncher();
  if (!launcher || launcher->numProcesses == 1)
    return isForGpu ? "nccl" : "threads";
  std::string alone = isForGpu ? "nccl" : "threads";
  std::string separateJobs = ", or for a separate job in each, pass transport=\"" + alone +
                             "\" (to autopar-run, --transport " + alone + ")";
  if (launcher->numProcesses != numRanks)
    throw Error("the mesh has " + std::to_string(numRanks) + (numRanks == 1 ? " rank" : " ranks") +
                ", but " + launcher->describe() + "; start one process for each rank" +
                (isForGpu && numRanks > 1 ? "" : separateJobs));
  // MPI_Init would abort the process.
  if (launcher->kind == Launcher::Kind::Srun && getVariable("PMIX_RANK").empty() &&
      getVariable("PMI_RANK").empty())
    throw Error(launcher->describe() +
                ", but with no way for MPI to join them; give srun "
                "--mpi=pmix" +
                (isForGpu ? "" : separateJobs));
  if (isForGpu)
    return "nccl";
  return launcher->startsMpi() ? "mpi" : "gloo";
}

/// Joins the processes that a launcher has started, or those of the embedder's MPI communicator.
static std::unique_ptr<World> joinProcesses(const WorldOptions &options, int numRanks,
                                            double timeout) {
  bool usesGloo = options.transport == "gloo";
  std::optional<Launcher> launcher = findLauncher();
  bool hasStore = launcher && !launcher->startsMpi();
  if (usesGloo && !hasStore)
    throw Error("the transport 'gloo' needs torchrun or paddle.distributed.launch, but neither "
                "has started this process");
  if (options.transport == "mpi" || options.mpiCommunicator || !hasStore)
    return createWireWorld(createMpiWire(options.mpiCommunicator, timeout), "the MPI job", numRanks,
                           options.pieceBytes, timeout);
  tcpstore::Group group(*launcher, numRanks, timeout);
  return createWireWorld(usesGloo ? createGlooWire(group, timeout)
                                  : createStoreWire(std::move(group)),
                         "the launcher's job", numRanks, options.pieceBytes, timeout);
}

/// Throws Error unless `world` runs as the mapping says. On GPUs, returns the rank's ordinal.
static std::optional<int> follow(const Mapping &mapping, World &world, int rank, bool isForGpu) {
  const Mapping::Place &own = mapping.places[rank];
  std::vector<int> neighbours = world.getRanksOnNode();
  for (int other = 0; other < std::ssize(mapping.places); ++other)
    if (bool isHere = std::ranges::binary_search(neighbours, other);
        isHere != (mapping.places[other].node == own.node))
      throw Error("the mapping has ranks " + std::to_string(rank) + " and " +
                  std::to_string(other) + (isHere ? " on different nodes" : " on one node") +
                  ", but they were not started so; give mpirun the rank file of the same plan");
  if (!isForGpu)
    return std::nullopt;
  std::optional<std::vector<int64_t>> visible = getVisibleGpus();
  if (!visible)
    return static_cast<int>(own.device);
  auto found = std::ranges::find(*visible, own.device);
  if (found == visible->end())
    throw Error("the mapping gives it GPU " + std::to_string(own.device) +
                ", which CUDA_VISIBLE_DEVICES hides");
  return static_cast<int>(found - visible->begin());
}

static void checkMapping(const WorldOptions &options, int numRanks) {
  if (options.mapping && std::ssize(options.mapping->places) != numRanks)
    throw Error("the mesh has " + std::to_string(numRanks) + " ranks, but the mapping has " +
                std::to_string(options.mapping->places.size()));
  if (options.mapping && (options.gpu || options.ncclCommunicator != nullptr))
    throw Error("a mapping chooses the GPU, and so cannot go with an ordinal or a communicator");
}

std::unique_ptr<World> createWorld(const WorldOptions &given, int numRanks, bool isForGpu) {
  WorldOptions options = given;
  double timeout = chooseTimeout(options.timeoutSeconds);
  checkChoice(options, isForGpu);
  checkMapping(options, numRanks);
  bool hasCommunicator = options.ncclCommunicator != nullptr;
  if (options.transport.empty() && !options.wire && !options.mpiCommunicator && !hasCommunicator)
    options.transport = chooseTransport(numRanks, isForGpu);
  if (isForGpu && !options.gpu && !options.mapping && !hasCommunicator)
    options.gpu = findLaunchersGpu();
  bool usesNccl = hasCommunicator || (isForGpu && numRanks > 1);
  std::unique_ptr<World> hosts;
  if (options.wire)
    hosts = createWireWorld(options.wire, "the wire", numRanks, options.pieceBytes, timeout);
  else if (options.transport == "mpi" || options.transport == "gloo" || options.mpiCommunicator ||
           (usesNccl && !hasCommunicator))
    hosts = joinProcesses(options, numRanks, timeout);
  else if (!usesNccl)
    hosts = std::make_unique<ThreadWorld>(numRanks, timeout);
  if (options.mapping)
    hosts->together("start-up", [&] {
      options.gpu = follow(*options.mapping, *hosts, hosts->getProcess(), isForGpu);
    });
  if (usesNccl)
    hosts = createNcclWorld(std::move(hosts), options, numRanks, timeout);
  else
    hosts->setGpu(options.gpu);
  hosts->setTimeoutSeconds(timeout);
  return hosts;
}

std::unique_ptr<World> createMixedWorld(const WorldOptions &options, int numRanks,
                                        const std::vector<int> &gpuRanks) {
  if (options.transport == "nccl" || options.ncclCommunicator != nullptr)
    throw Error(
        std::string(options.transport == "nccl" ? "the transport 'nccl'" : "an NCCL communicator") +
        " does not reach the executable's CPU ranks; use 'mpi', 'gloo' or the launcher's "
        "default, beside which its GPUs use NCCL by themselves");
  checkMapping(options, numRanks);
  WorldOptions forHosts = options;
  forHosts.gpu.reset();
  forHosts.mapping.reset();
  std::unique_ptr<World> hosts = createWorld(forHosts, numRanks);
  bool isAlone = hosts->getNumProcesses() == 1;
  if (isAlone && gpuRanks.size() > 1)
    throw Error("the executable has " + std::to_string(gpuRanks.size()) +
                " GPU ranks, but a process drives at most one; start one process for each of its " +
                std::to_string(numRanks) + " ranks with mpirun, srun or torchrun");
  std::optional<int> gpu = options.gpu;
  int rank = isAlone ? gpuRanks.front() : hosts->getProcess();
  bool hasGpu = std::ranges::binary_search(gpuRanks, rank);
  hosts->together("start-up", [&] {
    if (options.mapping)
      gpu = follow(*options.mapping, *hosts, rank, hasGpu);
    else if (hasGpu && !gpu)
      gpu = findLaunchersGpu();
  });
  return addGpus(std::move(hosts), gpuRanks, gpu);
}

} // namespace autopar
