#include "Job.h"

#include "CAPI/Runtime/Support.h"

#include <thread>

#ifdef WITH_MPI
#include <mpi.h>
#endif

namespace autopar::test {

static bool isUnderMpirun() { return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr; }

std::vector<std::string> Job::getWires() {
  if (isUnderMpirun())
    return {"mpi"};
  return {"wire", "callbacks"};
}

std::vector<std::string> Job::getTransports() {
  std::vector<std::string> names = getWires();
  if (!isUnderMpirun())
    names.emplace_back("threads");
  return names;
}

static void runGuarded(int rank, const std::function<void(int)> &body) {
  try {
    body(rank);
  } catch (const Error &error) {
    ADD_FAILURE() << "rank " << rank << ": " << error.what();
  }
}

static void runThreads(const std::function<void(int)> &body) {
  std::vector<std::jthread> threads(Job::numRanks);
  for (int rank = 0; rank < Job::numRanks; ++rank)
    threads[rank] = std::jthread(runGuarded, rank, body);
}

/// `wire`, after a way through the C API.
static std::shared_ptr<Wire> wrapInCallbacks(Wire &wire) {
  AutoparWire callbacks = {&wire, wire.getRank(), wire.getNumRanks()};
  callbacks.send = [](void *self, int peer, int lane, const void *bytes, size_t size,
                      uint64_t *ticket) -> const char * {
    *ticket =
        static_cast<Wire *>(self)->send(peer, lane, {static_cast<const std::byte *>(bytes), size});
    return nullptr;
  };
  callbacks.receive = [](void *self, int peer, int lane, void *bytes, size_t size,
                         uint64_t *ticket) -> const char * {
    *ticket =
        static_cast<Wire *>(self)->receive(peer, lane, {static_cast<std::byte *>(bytes), size});
    return nullptr;
  };
  callbacks.test = [](void *self, uint64_t ticket, int *isDone) -> const char * {
    *isDone = static_cast<Wire *>(self)->test(ticket) ? 1 : 0;
    return nullptr;
  };
  callbacks.close = [](void *self) { return static_cast<Wire *>(self)->close() ? 1 : 0; };
  AutoparOptions options;
  EXPECT_EQ(autoparOptionsSetWire(&options, &callbacks), AUTOPAR_OK);
  return options.options.world.wire;
}

#ifdef WITH_MPI
namespace {
/// The tests own MPI, as an embedder does, and number the ranks in reverse.
struct MpiEnvironment : testing::Environment {
  void SetUp() override {
    if (!isUnderMpirun())
      return;
    int level = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &communicator);
    MPI_Comm_rank(communicator, &rank);
  }

  void TearDown() override {
    if (isUnderMpirun())
      MPI_Finalize();
  }

  static inline MPI_Comm communicator;
  static inline int rank;
};

[[maybe_unused]] auto *environment = testing::AddGlobalTestEnvironment(new MpiEnvironment);
} // namespace
#endif

void Job::meet() const {
#ifdef WITH_MPI
  if (GetParam() == "mpi") {
    MPI_Barrier(MPI_COMM_WORLD);
    return;
  }
#endif
  barrier.arrive_and_wait();
}

void Job::runProcesses(const std::function<void(int, const WorldOptions &)> &body) const {
#ifdef WITH_MPI
  if (GetParam() == "mpi") {
    AutoparOptions own = {{options}};
    ASSERT_EQ(autoparOptionsSetMpiCommunicator(&own, MPI_Comm_c2f(MpiEnvironment::communicator)),
              AUTOPAR_OK);
    meet();
    return runGuarded(MpiEnvironment::rank, [&](int rank) { body(rank, own.options.world); });
  }
#endif
  std::vector<std::shared_ptr<Wire>> wires = createMemoryWires(numRanks);
  runThreads([&](int rank) {
    WorldOptions own = options;
    own.wire = GetParam() == "callbacks" ? wrapInCallbacks(*wires[rank]) : wires[rank];
    body(rank, own);
  });
}

void Job::runRanks(const std::function<void(Transport &)> &body) const {
  if (GetParam() != "threads")
    return runProcesses([&](int, const WorldOptions &own) {
      std::unique_ptr<World> world = createWorld(own, numRanks);
      meet();
      body(*world->getTransports().front());
    });
  std::unique_ptr<World> world = createWorld(options, numRanks);
  runThreads([&](int rank) { body(*world->getTransports()[rank]); });
}

} // namespace autopar::test
