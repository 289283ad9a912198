#include "Channel.h"

#include <gloo/common/error.h>

namespace autopar {

/// The runtime has a time-out of its own.
constexpr std::chrono::years forEver(100);

GlooChannel::GlooChannel(gloo::Context &context, int peer, int slot, bool isOutgoing)
    : context(context), peer(peer), slot(slot), isOutgoing(isOutgoing),
      thread([this] { serve(); }) {}

GlooChannel::~GlooChannel() {
  {
    std::scoped_lock lock(mutex);
    isClosing = true;
    if (!pending.empty() && pending.front())
      isOutgoing ? pending.front()->abortWaitSend() : pending.front()->abortWaitRecv();
  }
  changed.notify_one();
  thread.join();
}

int64_t GlooChannel::post(std::span<std::byte> bytes) {
  auto buffer = context.createUnboundBuffer(bytes.data(), bytes.size());
  try {
    isOutgoing ? buffer->send(peer, slot) : buffer->recv(peer, slot);
  } catch (const gloo::IoException &) {
    buffer.reset();
  }
  {
    std::scoped_lock lock(mutex);
    pending.push_back(std::move(buffer));
  }
  changed.notify_one();
  return posted++;
}

void GlooChannel::serve() {
  auto await = [&](gloo::transport::UnboundBuffer &buffer) {
    std::chrono::milliseconds timeout = forEver;
    try {
      return isOutgoing ? buffer.waitSend(timeout) : buffer.waitRecv(timeout);
    } catch (const std::exception &) {
      return false;
    }
  };
  std::unique_lock lock(mutex);
  while (true) {
    changed.wait(lock, [&] { return isClosing || !pending.empty(); });
    if (isClosing)
      return;
    gloo::transport::UnboundBuffer *oldest = pending.front().get();
    lock.unlock();
    if (oldest == nullptr || !await(*oldest))
      break;
    lock.lock();
    pending.pop_front();
    ++completed;
  }
  broken = true;
}

} // namespace autopar
