#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_WIRETRANSPORT_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_WIRETRANSPORT_H

#include "ExitMessages.h"
#include "autopar/Runtime/Collectives/Transport.h"

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

namespace autopar {

class WireRequest;

/// Runs collectives on a wire. A rank that waits moves all its started requests along itself. While
/// it computes a second thread does, which sleeps when none is started.
class WireTransport final : public Transport {
public:
  WireTransport(std::shared_ptr<Wire> wire, int64_t pieceBytes, double timeoutSeconds);
  /// Tells the peers that this rank has left, and does not wait for them.
  ~WireTransport() override;

  int getRank() const override { return rank; }
  int getNumRanks() const override { return numRanks; }
  std::chrono::nanoseconds getBlockedTime() const override { return blocked; }
  std::unique_ptr<Request> prepare(ResolvedCollective collective) override;
  void abort(const std::string &reason) override;

  // The NCCL transport uses these two to spread its errors on the wire.

  /// The peer's exit message, or null if none has come.
  const ExitMessage *findExitMessage(int peer);
  /// Sends every peer this rank's one exit message, and goes on listening.
  void announceExit(ExitMessage::Kind kind, const std::string &reason);

  // WireRequest calls these.

  int64_t getPieceBytes() const { return pieceBytes; }
  Link &getLink(int peer, LinkKind kind, bool isOutgoing);
  void start(WireRequest &request);
  void wait(WireRequest &request);

private:
  using Clock = std::chrono::steady_clock;

  /// Takes the lock ahead of the progress thread.
  std::unique_lock<std::mutex> enter();
  void runInBackground();

  // These need the lock.

  /// Returns whether anything moved. An error stops the job and is not thrown.
  bool advance();
  void readExitMessages();
  int64_t countMessages(int peer) const;
  std::string describeOldestWait(const WireRequest &request) const;
  /// From here on, nothing touches a request or its buffers.
  void stop(const std::string &reason);
  void sendExitMessages(ExitMessage::Kind kind, const std::string &reason);
  void tellPeers(const std::string &reason);
  void throwIfStopped() const;

  std::shared_ptr<Wire> wire;
  int rank, numRanks;
  int64_t pieceBytes;
  double timeoutSeconds;
  std::chrono::nanoseconds blocked{0};

  std::mutex mutex;
  /// The threads that want the lock, or wait for a request.
  std::atomic<int> callers = 0;
  /// The links to each peer, by kind and direction.
  std::vector<std::map<std::pair<LinkKind, bool>, Link>> links;
  ExitMessages exitMessages;
  Clock::time_point nextExitPollTime;
  /// The started and incomplete requests, oldest first. It has room for all that were prepared.
  std::vector<WireRequest *> running;
  size_t numPrepared = 0;
  std::optional<std::string> failure;
  bool hasTimedOut = false, hasToldPeers = false;

  std::condition_variable hasWork;
  bool isParked = false, isClosing = false;
  std::thread progress;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_WIRETRANSPORT_H
