#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NOTICES_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NOTICES_H

#include "Link.h"

#include <string>
#include <vector>

namespace autopar {

/// A rank's last message to a peer.
struct Notice {
  enum class Kind : uint8_t { Left, Failed, TimedOut };

  Kind kind = Kind::Left;
  /// Of a rank that left: the messages of collectives that the two have exchanged. Lanes overtake
  /// each other, so only this tells whether one that the peer waits for will still come.
  int64_t numMessages = 0;
  /// Ends with a null character.
  std::array<char, 1008> reason{};
};

/// Each rank sends each peer at most one notice, and listens for one all the time.
class Notices {
public:
  explicit Notices(Wire &wire);

  /// The peer's notice, or null if none has come.
  const Notice *find(int peer);
  /// Does nothing the second time, or if the wire fails.
  void send(int peer, Notice::Kind kind, int64_t numMessages, std::string_view reason) noexcept;
  /// Gives the sends a moment to leave. A dead peer's never does.
  void flush() noexcept;
  void leakBuffers();

private:
  struct Peer {
    Link in, out;
    Notice notice;
  };

  std::vector<Peer> peers;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NOTICES_H
