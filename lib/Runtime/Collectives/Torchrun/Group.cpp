// Rank 0 draws the group's prefix. Every other rank posts a random name under its number, over any
// stale one, and rank 0 posts the prefix under each name that it sees. A rank thus reads only an
// answer to its own, new name. It then reports under the prefix, and rank 0 waits for all reports.

#include "Group.h"

#include "Runtime/Collectives/Timeout.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/FunctionRef.h"
#include "autopar/Support/Interrupt.h"
#include "autopar/Support/Launcher.h"

#include <climits>
#include <numeric>
#include <random>
#include <thread>

namespace autopar::torchrun {

using namespace std::chrono_literals;

static std::string drawName() {
  std::random_device source;
  return std::to_string(std::uniform_int_distribution<uint64_t>()(source));
}

static std::string getGreetingKey(int rank) { return "autopar/greeting/" + std::to_string(rank); }
static std::string getAnswerKey(const std::string &name) { return "autopar/answer/" + name; }
static std::string getReportKey(int rank) { return "joined/" + std::to_string(rank); }

/// Polls until the condition holds. Returns false after the time-out.
static bool poll(double timeoutSeconds, FunctionRef<bool()> isDone) {
  Patience patience(timeoutSeconds);
  for (auto nap = 1ms; !isDone(); nap = std::min(2 * nap, 50ms)) {
    checkInterrupt();
    if (patience.isSpent())
      return false;
    std::this_thread::sleep_for(nap);
  }
  return true;
}

static int findRank(int numRanks) {
  if (int size = getNumberVariable("WORLD_SIZE", 1, INT_MAX); size != numRanks)
    throw Error("the mesh has " + std::to_string(numRanks) + " ranks, but torchrun started " +
                std::to_string(size) + "; start one process for each rank");
  return getNumberVariable("RANK", 0, numRanks - 1);
}

static Store connect(int rank, double timeoutSeconds) {
  std::string host = getVariable("MASTER_ADDR");
  int port = getNumberVariable("MASTER_PORT", 1, 65535);
  if (rank != 0 || getVariable("TORCHELASTIC_USE_AGENT_STORE") == "True")
    return {host, port, timeoutSeconds};
  // Without the launcher's store, rank 0 has to serve one. The Python package does.
  try {
    return {host, port, std::min(timeoutSeconds, 2.0)};
  } catch (const Error &error) {
    throw Error(error.what() + std::string("; no launcher serves it, so start the job with the "
                                           "torchrun of PyTorch 2.4 or later, or with mpirun"));
  }
}

Group::Group(int numRanks, double timeoutSeconds)
    : rank(findRank(numRanks)), numRanks(numRanks), timeoutSeconds(timeoutSeconds),
      store(connect(rank, timeoutSeconds)) {
  if (rank == 0)
    welcomeOthers();
  else
    greetFirst();
}

void Group::welcomeOthers() {
  prefix = "autopar/" + drawName() + "/";
  std::vector<int> missing(numRanks - 1);
  std::iota(missing.begin(), missing.end(), 1);
  std::vector<std::string> answered(numRanks);
  auto hasJoined = [&](int peer) {
    // The greeting is read first, since a rank that has reported may already greet for its next
    // trainer.
    std::optional<std::string> name = store.find(getGreetingKey(peer));
    if (take(getReportKey(peer)))
      return true;
    if (name && *name != answered[peer])
      store.set(getAnswerKey(answered[peer] = *name), prefix);
    return false;
  };
  if (!poll(timeoutSeconds, [&] {
        std::erase_if(missing, hasJoined);
        return missing.empty();
      }))
    throw Error(describeTimeout(rank, timeoutSeconds, describeWait(missing, "start-up")));
}

void Group::greetFirst() {
  std::string name = drawName();
  store.set(getGreetingKey(rank), name);
  if (!poll(timeoutSeconds, [&] {
        prefix = store.find(getAnswerKey(name)).value_or("");
        return !prefix.empty();
      }))
    throw Error(describeTimeout(rank, timeoutSeconds, describeWait({0}, "start-up")));
  set(getReportKey(rank), "1");
}

std::optional<std::string> Group::take(const std::string &key) {
  std::optional<std::string> value = store.find(prefix + key);
  if (value)
    store.remove(prefix + key);
  return value;
}

std::string Group::await(const std::string &key) {
  std::optional<std::string> value;
  poll(timeoutSeconds, [&] { return (value = store.find(prefix + key)).has_value(); });
  if (!value)
    throw Error(describeTimeout(rank, timeoutSeconds, "for the other ranks in start-up"));
  return *value;
}

} // namespace autopar::torchrun
