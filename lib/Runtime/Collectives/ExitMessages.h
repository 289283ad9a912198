#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_EXITMESSAGES_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_EXITMESSAGES_H

#include "Link.h"

#include <string>
#include <vector>

namespace autopar {

/// A rank's last message to a peer: that it has left, or its error.
struct ExitMessage {
  enum class Kind : uint8_t { Left, Failed, TimedOut };

  Kind kind = Kind::Left;
  /// If the rank has left, the number of collectives' messages that the two have exchanged. An exit
  /// message can overtake those, so only this tells whether an awaited one will still come.
  int64_t numMessages = 0;
  /// The error's text, which ends with a null character.
  std::array<char, 1008> reason{};
};

/// Each rank sends each peer at most one exit message, and listens for one all the time.
class ExitMessages {
public:
  explicit ExitMessages(Wire &wire);

  /// The peer's exit message, or null if none has come.
  const ExitMessage *find(int peer);
  /// Does nothing the second time, or if the wire fails.
  void send(int peer, ExitMessage::Kind kind, int64_t numMessages,
            std::string_view reason) noexcept;
  /// Waits up to a second for the sends to complete. A send to a dead peer never does.
  void flush() noexcept;
  void leakBuffers();

private:
  struct Peer {
    Link in, out;
    ExitMessage message;
  };

  std::vector<Peer> peers;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_EXITMESSAGES_H
