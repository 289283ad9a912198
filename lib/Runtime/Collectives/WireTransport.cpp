#include "WireTransport.h"

#include "Timeout.h"
#include "WireRequest.h"
#include "autopar/Support/Error.h"

#include <utility>

namespace autopar {

using namespace std::chrono_literals;

/// A wire cannot wake a thread. Naps that grow with the idle time add a bounded share to a wait.
static std::chrono::nanoseconds chooseNap(std::chrono::nanoseconds idle) {
  return std::clamp<std::chrono::nanoseconds>(idle / 16, 50us, 1ms);
}

WireTransport::WireTransport(std::shared_ptr<Wire> given, int64_t pieceBytes, double timeoutSeconds)
    : wire(std::move(given)), rank(wire->getRank()), numRanks(wire->getNumRanks()),
      pieceBytes(pieceBytes), timeoutSeconds(timeoutSeconds), links(numRanks), exitMessages(*wire),
      progress([this] { runInBackground(); }) {}

WireTransport::~WireTransport() {
  {
    std::unique_lock lock = enter();
    isClosing = true;
  }
  hasWork.notify_one();
  progress.join();
  if (failure)
    tellPeers(*failure);
  else
    sendExitMessages(ExitMessage::Kind::Left, "");
  if (wire->close())
    return;
  exitMessages.leakBuffers();
  for (auto &ofPeer : links)
    for (auto &entry : ofPeer)
      entry.second.leakBuffers();
}

std::unique_lock<std::mutex> WireTransport::enter() {
  ++callers;
  std::unique_lock lock(mutex);
  --callers;
  return lock;
}

std::unique_ptr<Request> WireTransport::prepare(ResolvedCollective collective) {
  if (collective.rank != rank ||
      std::ranges::any_of(collective.group, [&](int peer) { return peer >= numRanks; }))
    throw Error(collective.description + " was not resolved for rank " + std::to_string(rank) +
                " of " + std::to_string(numRanks));
  auto request = std::make_unique<WireRequest>(*this, collective);
  std::unique_lock lock = enter();
  if (++numPrepared > running.capacity())
    running.reserve(2 * numPrepared);
  return request;
}

Link &WireTransport::getLink(int peer, LinkKind kind, bool isOutgoing) {
  std::unique_lock lock = enter();
  int64_t bytes = std::max<int64_t>(pieceBytes, sizeof(WireRequest::Header));
  auto entry = links[peer].try_emplace({kind, isOutgoing}, *wire, peer, kind, isOutgoing, bytes);
  return entry.first->second;
}

void WireTransport::start(WireRequest &request) {
  std::unique_lock lock = enter();
  throwIfStopped();
  request.enqueue();
  running.push_back(&request);
  advance();
  if (isParked && !running.empty())
    hasWork.notify_one();
}

void WireTransport::wait(WireRequest &request) {
  std::unique_lock lock = enter();
  ++callers;
  Patience patience(timeoutSeconds);
  Clock::time_point lastMove = Clock::now();
  while (!failure && !request.isComplete()) {
    Clock::time_point begin = Clock::now();
    if (advance()) {
      patience = Patience(timeoutSeconds);
      lastMove = Clock::now();
    } else if (!failure && patience.isSpent()) {
      // The peers hear of it from the caller's abort, which knows the source line.
      hasTimedOut = true;
      stop(describeTimeout(rank, timeoutSeconds, describeOldestWait(request)));
    } else {
      lock.unlock();
      if (begin - lastMove < 500us)
        std::this_thread::yield();
      else
        std::this_thread::sleep_for(chooseNap(begin - lastMove));
      lock.lock();
      blocked += Clock::now() - begin;
    }
  }
  --callers;
  throwIfStopped();
}

void WireTransport::runInBackground() {
  std::unique_lock lock(mutex);
  Clock::time_point lastMove = Clock::now();
  while (!isClosing) {
    if (running.empty()) {
      isParked = true;
      hasWork.wait(lock);
      isParked = false;
      lastMove = Clock::now();
    } else if (callers > 0) {
      hasWork.wait_for(lock, 1ms);
    } else if (advance()) {
      lastMove = Clock::now();
    } else {
      // Each poll interrupts a thread that computes, so polls are rarer here than in a wait.
      hasWork.wait_for(lock, 4 * chooseNap(Clock::now() - lastMove));
    }
  }
}

bool WireTransport::advance() {
  bool hasMoved = false;
  try {
    for (WireRequest *request : running)
      hasMoved |= request->advance();
    std::erase_if(running, [](WireRequest *request) { return request->isComplete(); });
    if (!hasMoved && Clock::now() >= nextExitPollTime)
      readExitMessages();
  } catch (const std::exception &error) {
    stop("rank " + std::to_string(rank) + ": " + error.what());
    tellPeers(*failure);
  }
  return hasMoved;
}

void WireTransport::readExitMessages() {
  nextExitPollTime = Clock::now() + 2ms + numRanks * 20us;
  std::optional<int> leaver;
  for (int peer = 0; peer < numRanks; ++peer) {
    const ExitMessage *message = peer == rank ? nullptr : exitMessages.find(peer);
    if (message == nullptr)
      continue;
    if (message->kind == ExitMessage::Kind::Left) {
      if (countMessages(peer) > message->numMessages)
        leaver = peer;
      continue;
    }
    std::string reason = message->reason.data();
    // The first rank to time out may have waited for one that itself waits for the culprit.
    std::string own = message->kind == ExitMessage::Kind::TimedOut && !running.empty()
                          ? "; rank " + std::to_string(rank) + " was waiting " +
                                describeOldestWait(*running.front())
                          : "";
    stop(reason + own);
    tellPeers(reason);
    return;
  }
  if (leaver && !running.empty())
    throw Error("rank " + std::to_string(*leaver) + " has left the job during the wait " +
                describeOldestWait(*running.front()));
}

int64_t WireTransport::countMessages(int peer) const {
  int64_t count = 0;
  for (const auto &entry : links[peer])
    count += entry.second.getNumReserved();
  return count;
}

/// A request may be queued behind an older one, and then waits for the same peers as that one.
std::string WireTransport::describeOldestWait(const WireRequest &request) const {
  const WireRequest *oldest = &request;
  for (auto other = running.rbegin(); other != running.rend(); ++other)
    if (oldest->isBehind(**other))
      oldest = *other;
  return describeWait(oldest->findMissing(), oldest->getDescription());
}

void WireTransport::abort(const std::string &reason) {
  std::unique_lock lock = enter();
  stop(reason);
  tellPeers(reason);
}

const ExitMessage *WireTransport::findExitMessage(int peer) {
  std::unique_lock lock = enter();
  try {
    return peer == rank ? nullptr : exitMessages.find(peer);
  } catch (const std::exception &) {
    // Without the wire, the time-out still ends the wait.
    return nullptr;
  }
}

void WireTransport::announceExit(ExitMessage::Kind kind, const std::string &reason) {
  std::unique_lock lock = enter();
  sendExitMessages(kind, reason);
}

void WireTransport::sendExitMessages(ExitMessage::Kind kind, const std::string &reason) {
  for (int peer = 0; peer < numRanks; ++peer)
    if (peer != rank)
      exitMessages.send(peer, kind, countMessages(peer), reason);
  exitMessages.flush();
}

void WireTransport::stop(const std::string &reason) {
  if (!failure)
    failure = reason;
  running.clear();
}

void WireTransport::tellPeers(const std::string &reason) {
  if (std::exchange(hasToldPeers, true))
    return;
  sendExitMessages(hasTimedOut ? ExitMessage::Kind::TimedOut : ExitMessage::Kind::Failed, reason);
  wire->abort();
}

void WireTransport::throwIfStopped() const {
  if (failure)
    throw Error(*failure);
}

} // namespace autopar
