// Rank 0 draws the group's prefix. Every other rank posts a random name under its number, over any
// stale one, and rank 0 posts the prefix under each name that it sees. A rank thus reads only an
// answer to its own, new name. It then reports under the prefix, and rank 0 waits for all reports.

#include "Group.h"

#include "Runtime/Collectives/Timeout.h"
#include "Server.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/FunctionRef.h"
#include "autopar/Support/Interrupt.h"
#include "autopar/Support/Text.h"

#include <numeric>
#include <random>
#include <thread>

namespace autopar::tcpstore {

using namespace std::chrono_literals;

static std::string drawName() {
  std::random_device source;
  return std::to_string(std::uniform_int_distribution<uint64_t>()(source));
}

static std::string getGreetingKey(int rank) { return "autopar/greeting/" + std::to_string(rank); }
static std::string getAnswerKey(const std::string &name) { return "autopar/answer/" + name; }
static std::string getReportKey(int rank) { return "joined/" + std::to_string(rank); }
static std::string getEndKey(int rank) { return "ended/" + std::to_string(rank); }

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

static int findRank(const Launcher &launcher, int numRanks) {
  if (launcher.numProcesses != numRanks)
    throw Error("the mesh has " + std::to_string(numRanks) + " ranks, but " + launcher.describe() +
                "; start one process for each rank");
  bool isPaddle = launcher.kind == Launcher::Kind::Paddle;
  return getNumberVariable(isPaddle ? "PADDLE_TRAINER_ID" : "RANK", 0, numRanks - 1);
}

static Store connectUnderTorchrun(int rank, double timeoutSeconds) {
  std::string host = getVariable("MASTER_ADDR");
  int port = getNumberVariable("MASTER_PORT", 1, 65535);
  if (rank != 0 || getVariable("TORCHELASTIC_USE_AGENT_STORE") == "True")
    return {"torchrun", host, port, timeoutSeconds};
  // Without the launcher's store, rank 0 has to serve one. The Python package does.
  try {
    return {"torchrun", host, port, std::min(timeoutSeconds, 2.0)};
  } catch (const Error &error) {
    throw Error(error.what() + std::string("; no launcher serves it, so start the job with the "
                                           "torchrun of PyTorch 2.4 or later, or with mpirun"));
  }
}

/// Paddle's launcher serves no store, but finds a free port for each rank. Rank 1 serves at its
/// own, since Paddle's init_parallel_env may take rank 0's.
static Store connectUnderPaddle(int rank, int numRanks, double timeoutSeconds) {
  std::string list = getVariable("PADDLE_TRAINER_ENDPOINTS");
  std::vector<std::string_view> endpoints = split(list, ',');
  if (std::ssize(endpoints) != numRanks)
    throw Error("PADDLE_TRAINERS_NUM is " + std::to_string(numRanks) +
                ", but PADDLE_TRAINER_ENDPOINTS lists " + std::to_string(endpoints.size()));
  int server = std::min(1, numRanks - 1);
  std::string_view endpoint = endpoints[server];
  size_t colon = endpoint.rfind(':');
  std::optional<int> port = parseInRange(endpoint.substr(colon + 1), 1, 65535);
  if (colon == std::string_view::npos || !port)
    throw Error("PADDLE_TRAINER_ENDPOINTS has " + quote(endpoint) + ", which is not HOST:PORT");
  std::string host(endpoint.substr(0, colon));
  if (rank == server)
    serve(host, *port);
  return {"rank " + std::to_string(server), host, *port, timeoutSeconds};
}

Group::Group(const Launcher &launcher, int numRanks, double timeoutSeconds)
    : rank(findRank(launcher, numRanks)), numRanks(numRanks), timeoutSeconds(timeoutSeconds),
      isOwnServer(launcher.kind == Launcher::Kind::Paddle),
      store(isOwnServer ? connectUnderPaddle(rank, numRanks, timeoutSeconds)
                        : connectUnderTorchrun(rank, timeoutSeconds)) {
  if (rank == 0)
    welcomeOthers();
  else
    greetFirst();
  if (isOwnServer)
    store.setOnClose(prefix + getEndKey(rank));
}

bool Group::hasEnded(int peer) { return store.find(prefix + getEndKey(peer)).has_value(); }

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

} // namespace autopar::tcpstore
