#include "Watchdog.h"

#include "Runtime/Collectives/Timeout.h"
#include "autopar/Support/Error.h"

#include <numeric>
#include <utility>

namespace autopar::nccl {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

static constexpr std::chrono::milliseconds tick{25};
/// A peer may finish its part of a collective and leave before this rank has seen the end.
static constexpr double departureSeconds = 3;

Watchdog::Watchdog(Subject &subject, WireTransport *wire, int rank, int numRanks,
                   double timeoutSeconds)
    : subject(subject), wire(wire), rank(rank), timeoutSeconds(timeoutSeconds),
      // Every rank asks about every other, and under torchrun one server answers them all.
      listeningInterval(0.1 + 50e-6 * numRanks * numRanks) {
  if (numRanks > 1)
    thread = std::thread([this] { run(); });
}

void Watchdog::stop() {
  {
    std::scoped_lock lock(mutex);
    isStopped = true;
  }
  stopped.notify_one();
  if (thread.joinable())
    thread.join();
}

uint32_t Watchdog::add(Wait wait) {
  std::scoped_lock lock(mutex);
  waits.push_back(std::move(wait));
  return static_cast<uint32_t>(waits.size());
}

void Watchdog::await(const Wait &wait, FunctionRef<bool()> isDone) {
  auto announce = [&](const Wait *present) {
    std::scoped_lock lock(mutex);
    hostWait = present;
    ++progress;
  };
  announce(&wait);
  try {
    for (Clock::time_point begin = Clock::now(); !hasFailed && !isDone();) {
      if (auto idle = Clock::now() - begin; idle < 2ms)
        std::this_thread::yield();
      else
        std::this_thread::sleep_for(std::min<Clock::duration>(idle / 16, 1ms));
    }
  } catch (const std::exception &error) {
    // A peer that aborts breaks its connections, and its exit message says why.
    fail(listen(wait).value_or("rank " + std::to_string(rank) + " failed in " + wait.description +
                               ": " + error.what()));
  }
  announce(nullptr);
  check();
}

void Watchdog::fail(const std::string &reason) {
  {
    std::scoped_lock lock(mutex);
    if (hasFailed)
      return;
    failure = reason;
    hasFailed = true;
  }
  if (wire != nullptr && !isClosing)
    wire->abort(reason);
  subject.endWaits();
}

void Watchdog::check() const {
  if (hasFailed)
    throw Error(failure);
}

void Watchdog::beginClosing(double seconds) {
  isClosing = true;
  if (wire != nullptr && !hasFailed)
    wire->announceExit(ExitMessage::Kind::Left, "");
  timeoutSeconds = seconds;
}

void Watchdog::run() {
  std::pair<uint64_t, uint32_t> lastState;
  Patience patience(0), grace(0);
  Clock::time_point lastListen;
  std::unique_lock lock(mutex);
  while (!stopped.wait_for(lock, tick, [&] { return isStopped || hasFailed; })) {
    uint32_t number = subject.findWait().value_or(0);
    std::pair<uint64_t, uint32_t> state = {progress, number};
    const Wait *present = number > 0 && number <= waits.size() ? &waits[number - 1] : hostWait;
    if (std::exchange(lastState, state) != state || present == nullptr) {
      patience = Patience(timeoutSeconds);
      grace = Patience(departureSeconds);
      lastListen = Clock::now();
      continue;
    }
    Wait wait = *present;
    lock.unlock();
    wait.needsAll &= grace.isSpent();
    bool listens = Clock::now() - lastListen >= listeningInterval;
    if (std::optional<std::string> reason = examine(wait, patience.isSpent(), listens))
      fail(*reason);
    if (listens)
      lastListen = Clock::now();
    lock.lock();
  }
}

std::optional<std::string> Watchdog::examine(const Wait &wait, bool isDue, bool listens) {
  std::optional<std::string> error = subject.findError();
  if (listens || isDue || error)
    if (std::optional<std::string> news = listen(wait))
      return news;
  if (error)
    return "rank " + std::to_string(rank) + " failed in " + wait.description + ": " + *error;
  if (isDue)
    return reportTimeout(describeTimeout(rank, timeoutSeconds, "in " + wait.description), wait);
  return std::nullopt;
}

std::optional<std::string> Watchdog::listen(const Wait &wait) {
  std::optional<std::string> reason, departure;
  for (int peer = 0; wire != nullptr && peer < wire->getNumRanks(); ++peer) {
    const ExitMessage *message = wire->findExitMessage(peer);
    if (message == nullptr)
      continue;
    if (message->kind == ExitMessage::Kind::TimedOut)
      return reportTimeout(message->reason.data(), wait) + "; rank " + std::to_string(rank) +
             " was waiting in " + wait.description;
    if (message->kind == ExitMessage::Kind::Failed)
      reason = message->reason.data();
    else if (wait.needsAll && std::ranges::count(wait.group, peer) > 0)
      departure = "rank " + std::to_string(peer) + " has left the job, but rank " +
                  std::to_string(rank) + " waits for it in " + wait.description;
  }
  return reason ? reason : departure;
}

/// NCCL does not say who is missing. But each rank that waits hears of the time-out and passes it
/// on, so those that stay silent are elsewhere, stalled or dead.
std::string Watchdog::reportTimeout(std::string reason, const Wait &wait) {
  std::vector<int> silent;
  if (wire != nullptr && !isClosing) {
    wire->announceExit(ExitMessage::Kind::TimedOut, reason);
    silent.resize(wire->getNumRanks());
    std::iota(silent.begin(), silent.end(), 0);
    for (Patience patience(0.5 + 3 * listeningInterval.count());
         !silent.empty() && !patience.isSpent(); std::this_thread::sleep_for(tick))
      std::erase_if(silent, [&](int peer) {
        const ExitMessage *message = wire->findExitMessage(peer);
        return peer == rank || (message != nullptr && message->kind != ExitMessage::Kind::Left);
      });
  }
  if (silent.empty())
    std::ranges::remove_copy(wait.group, std::back_inserter(silent), rank);
  // The message of a time-out on the wire already names the missing ranks.
  size_t unit = reason.find(" s ");
  if (silent.empty() || unit == std::string::npos || reason.compare(unit, 6, " s in ") != 0)
    return reason;
  return reason.substr(0, unit + 3) + describeWait(silent, reason.substr(unit + 6));
}

} // namespace autopar::nccl
