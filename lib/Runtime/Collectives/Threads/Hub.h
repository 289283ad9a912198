#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_THREADS_HUB_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_THREADS_HUB_H

#include "autopar/Sharding/Shard.h"

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace autopar {

/// What a started collective lets its peers see. It stays fixed until all have released it.
struct Offer {
  int rank = 0;
  const std::byte *source = nullptr;
  std::byte *target = nullptr;
  std::string description;
  /// In an all-gather, where the source goes in the target, which is the same for all readers.
  std::optional<RunList> gatherRuns;
  /// The peers that still use the buffers.
  std::atomic<int64_t> users = 0;
  /// How many elements of an all-reduce its members have claimed. Only the first member's counter
  /// is used.
  std::atomic<int64_t> claimed = 0;
};

/// An offer's place in one channel. Its request owns it, so that posting allocates nothing.
struct Posting {
  Offer *offer = nullptr;
  Posting *next = nullptr;
  std::atomic<bool> isTaken = false;
};

/// The offers of one rank to another, oldest first.
struct Channel {
  int sender = 0, receiver = 0;
  std::atomic<Posting *> head = nullptr;
  Posting *tail = nullptr;
};

/// Where ranks that are threads wait for each other. A rank sleeps on its own mailbox, and
/// everything that it may wait for changes under that mailbox's lock.
class Hub {
public:
  Hub(int numRanks, double timeoutSeconds);

  int getNumRanks() const { return static_cast<int>(mailboxes.size()); }
  double getTimeoutSeconds() const { return timeoutSeconds; }
  Channel &getChannel(int sender, int receiver);

  void post(Channel &channel, Posting &posting);
  /// Blocks until the channel has an offer; null after the time-out. Throws Error after an abort.
  Offer *take(Channel &channel);
  void release(Offer &offer);
  /// Blocks until the offer has no users; false after the time-out. Throws Error after an abort.
  bool awaitRelease(const Offer &offer);
  /// The time that the rank has spent blocked in `take` and `awaitRelease`.
  std::chrono::nanoseconds getBlockedTime(int rank) const { return mailboxes[rank].blocked; }

  void abort(const std::string &why);
  void throwIfAborted() const;

private:
  static constexpr int channelsPerBlock = 64;
  using ChannelBlock = std::array<Channel, channelsPerBlock>;

  struct alignas(64) Mailbox {
    std::mutex mutex;
    std::condition_variable changed;
    /// The channels from the other ranks, in blocks that are made on first use.
    std::vector<std::unique_ptr<ChannelBlock>> channels;
    /// Only the rank itself touches it, so it needs no lock.
    std::chrono::nanoseconds blocked{0};
  };

  template <typename Condition>
  bool await(int rank, Condition isMet);

  std::vector<Mailbox> mailboxes;
  /// Whether waiting ranks spin. They do not where that would take a core from an awaited rank.
  bool spins;
  double timeoutSeconds;
  std::once_flag firstAbort;
  std::string reason;
  std::atomic<bool> aborted = false;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_THREADS_HUB_H
