#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_GLOO_CHANNEL_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_GLOO_CHANNEL_H

#include <atomic>
#include <condition_variable>
#include <deque>
#include <gloo/context.h>
#include <gloo/transport/unbound_buffer.h>
#include <mutex>
#include <span>
#include <thread>

namespace autopar {

/// The messages to one peer, or from it, in one slot. Gloo cannot test an operation, and a wait
/// that times out closes all connections. So a thread waits for each in turn, and counts them.
class GlooChannel {
public:
  GlooChannel(gloo::Context &context, int peer, int slot, bool isOutgoing);
  /// Abandons the incomplete messages.
  ~GlooChannel();

  /// Starts a message, and returns its number.
  int64_t post(std::span<std::byte> bytes);
  bool isComplete(int64_t message) const { return message < completed; }
  /// Whether the connection is closed, so that no more messages will complete.
  bool isBroken() const { return broken; }

private:
  void serve();

  gloo::Context &context;
  int peer, slot;
  bool isOutgoing;
  int64_t posted = 0;
  std::atomic<int64_t> completed = 0;
  std::atomic<bool> broken = false;

  std::mutex mutex;
  std::condition_variable changed;
  /// The incomplete messages, oldest first. Null stands for one that Gloo has refused.
  std::deque<std::unique_ptr<gloo::transport::UnboundBuffer>> pending;
  bool isClosing = false;
  std::thread thread;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_GLOO_CHANNEL_H
