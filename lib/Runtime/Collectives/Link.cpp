#include "Link.h"

#include <mutex>
#include <utility>
#include <vector>

namespace autopar {

Link::Link(Wire &wire, int peer, LinkKind kind, bool isOutgoing, int64_t bufferBytes)
    : wire(wire), peer(peer), kind(kind), isOutgoing(isOutgoing), bufferBytes(bufferBytes),
      buffers(std::make_unique_for_overwrite<std::byte[]>(depth * bufferBytes)) {}

int64_t Link::reserve(int64_t count) { return std::exchange(reserved, reserved + count); }

void Link::post(int64_t bytes) {
  std::span<std::byte> buffer(getBuffer(posted), bytes);
  tickets[posted % depth] = isOutgoing ? wire.send(peer, static_cast<int>(kind), buffer)
                                       : wire.receive(peer, static_cast<int>(kind), buffer);
  ++posted;
}

bool Link::poll() {
  int64_t before = completed;
  while (completed < posted && wire.test(tickets[completed % depth]))
    ++completed;
  if (isOutgoing)
    released = completed;
  return completed > before;
}

void Link::leakBuffers() {
  if (completed == posted)
    return;
  // This list is never destroyed, since the wire may be at work until the process ends.
  static auto *leaked = new std::vector<std::unique_ptr<std::byte[]>>();
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  leaked->push_back(std::move(buffers));
}

} // namespace autopar
