#include "Library.h"
#include "Runtime/Collectives/MpiEntry.h"
#include "Runtime/Collectives/Timeout.h"
#include "autopar/Support/Error.h"

#include <mpi.h>
#include <thread>

namespace autopar::mpi {
namespace {

/// A lane is a tag. The communicator is never freed: a peer's last message may still be on its way,
/// and Open MPI would deliver it to the next communicator that gets the same number.
class MpiWire final : public Wire {
public:
  explicit MpiWire(MPI_Comm communicator) : communicator(communicator) {
    std::unique_lock guard = lock();
    check(MPI_Comm_set_errhandler(communicator, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    check(MPI_Comm_rank(communicator, &rank), "MPI_Comm_rank");
    check(MPI_Comm_size(communicator, &numRanks), "MPI_Comm_size");
    // This is more than the runtime ever has in flight, so that a step does not allocate.
    size_t most = size_t{32} * numRanks;
    operations.reserve(most);
    unused.reserve(most);
  }

  int getRank() const override { return rank; }
  int getNumRanks() const override { return numRanks; }

  Ticket send(int peer, int lane, std::span<const std::byte> bytes) override {
    std::unique_lock guard = lock();
    Ticket ticket = takeTicket(/*isReceive=*/false);
    check(MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, peer, lane,
                    communicator, &operations[ticket].request),
          "MPI_Isend");
    return ticket;
  }

  Ticket receive(int peer, int lane, std::span<std::byte> bytes) override {
    std::unique_lock guard = lock();
    Ticket ticket = takeTicket(/*isReceive=*/true);
    check(MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, peer, lane,
                    communicator, &operations[ticket].request),
          "MPI_Irecv");
    return ticket;
  }

  bool test(Ticket ticket) override {
    std::unique_lock guard = lock();
    int isDone = 0;
    check(MPI_Test(&operations[ticket].request, &isDone, MPI_STATUS_IGNORE), "MPI_Test");
    if (isDone != 0)
      unused.push_back(ticket);
    return isDone != 0;
  }

  void abort() noexcept override { markFailed(); }

  bool close() noexcept override try {
    std::unique_lock guard = lock();
    bool areAllDone = true;
    for (auto &[request, isReceive] : operations) {
      if (request == MPI_REQUEST_NULL)
        continue;
      // MPI cannot cancel a send, nor a receive that has been matched.
      if (isReceive)
        MPI_Cancel(&request);
      int isDone = 0;
      MPI_Test(&request, &isDone, MPI_STATUS_IGNORE);
      areAllDone &= isDone != 0;
    }
    return areAllDone;
  } catch (const Error &) {
    // MPI has been finalised, and touches nothing any more.
    return true;
  }

private:
  struct Operation {
    MPI_Request request = MPI_REQUEST_NULL;
    bool isReceive = false;
  };

  Ticket takeTicket(bool isReceive) {
    if (unused.empty()) {
      unused.push_back(operations.size());
      operations.emplace_back();
    }
    Ticket ticket = unused.back();
    unused.pop_back();
    operations[ticket].isReceive = isReceive;
    return ticket;
  }

  MPI_Comm communicator;
  int rank = 0, numRanks = 0;
  /// The operations, indexed by ticket.
  std::vector<Operation> operations;
  std::vector<Ticket> unused;
};

MPI_Comm findCommunicator(const int64_t *handle) {
  if (handle == nullptr)
    return MPI_COMM_WORLD;
  auto narrow = static_cast<MPI_Fint>(*handle);
  MPI_Comm communicator = narrow == *handle ? MPI_Comm_f2c(narrow) : MPI_COMM_NULL;
  // Open MPI gives a null pointer for a handle that it does not know.
  if (communicator == MPI_COMM_NULL || communicator == MPI_Comm{})
    throw Error("MPI has no communicator with the handle " + std::to_string(*handle));
  int joinsTwoGroups = 0;
  check(MPI_Comm_test_inter(communicator, &joinsTwoGroups), "MPI_Comm_test_inter");
  if (joinsTwoGroups != 0)
    throw Error("the communicator is an inter-communicator; merge its groups first");
  return communicator;
}

MPI_Comm duplicate(const int64_t *handle, double timeoutSeconds) {
  std::unique_lock guard = lock();
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Comm_idup(findCommunicator(handle), &copy, &request), "MPI_Comm_idup");
  for (Patience patience(timeoutSeconds); !patience.isSpent(); guard = lock()) {
    int isDone = 0;
    check(MPI_Test(&request, &isDone, MPI_STATUS_IGNORE), "MPI_Comm_idup");
    if (isDone != 0)
      return copy;
    guard.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  markFailed();
  throw Error("time-out: not every process of the MPI job has come to make its trainer");
}

} // namespace
} // namespace autopar::mpi

autopar::Wire *autoparCreateMpiWire(const int64_t *communicator, double timeoutSeconds) {
  using namespace autopar::mpi;
  start(timeoutSeconds);
  return new MpiWire(duplicate(communicator, timeoutSeconds));
}
