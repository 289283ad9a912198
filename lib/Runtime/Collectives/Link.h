#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_LINK_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_LINK_H

#include "autopar/Runtime/Wire.h"

#include <array>
#include <memory>

namespace autopar {

/// Each kind of link has a lane of the wire. The results of all-reduces have their own, so that
/// they flow while later partial sums still do.
enum class LinkKind : uint8_t { Data, Results, Exit };

/// The messages to one peer, or from it, in one lane. They are numbered, and pass through a ring of
/// staging buffers. The wire thus never sees a rank's own memory, which may be freed after a
/// failure whatever is still in flight.
///
/// released <= completed <= posted <= reserved, and posted - released <= depth.
class Link {
public:
  static constexpr int depth = 4;

  Link(Wire &wire, int peer, LinkKind kind, bool isOutgoing, int64_t bufferBytes);

  int getPeer() const { return peer; }
  /// Numbers the next `count` messages, and returns the first number.
  int64_t reserve(int64_t count);
  int64_t getNumReserved() const { return reserved; }
  std::byte *getBuffer(int64_t message) const {
    return buffers.get() + message % depth * bufferBytes;
  }

  bool canPost(int64_t message) const { return message == posted && posted - released < depth; }
  /// Sends the next message from its buffer, or starts to receive it there.
  void post(int64_t bytes);
  /// Asks the wire about the posted messages. Returns whether any has completed.
  bool poll();
  bool isComplete(int64_t message) const { return message < completed; }
  /// Whether the message has arrived, and all before it are released.
  bool canRead(int64_t message) const { return message == released && isComplete(message); }
  /// Frees the buffer of the message that was read.
  void release() { ++released; }

  /// Leaves the buffers to a wire that cannot give up its operations.
  void leakBuffers();

private:
  Wire &wire;
  int peer;
  LinkKind kind;
  bool isOutgoing;
  int64_t bufferBytes;
  /// The buffers are not initialised, so that the pages that no message reaches take no memory.
  std::unique_ptr<std::byte[]> buffers;
  std::array<Wire::Ticket, depth> tickets{};
  int64_t released = 0, completed = 0, posted = 0, reserved = 0;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_LINK_H
