#include "ExitMessages.h"

#include "Timeout.h"

#include <cstring>
#include <thread>

namespace autopar {

ExitMessages::ExitMessages(Wire &wire) {
  peers.reserve(wire.getNumRanks());
  for (int peer = 0; peer < wire.getNumRanks(); ++peer)
    peers.push_back({{wire, peer, LinkKind::Exit, /*isOutgoing=*/false, sizeof(ExitMessage)},
                     {wire, peer, LinkKind::Exit, /*isOutgoing=*/true, sizeof(ExitMessage)}});
}

const ExitMessage *ExitMessages::find(int peer) {
  auto &[in, out, message] = peers[peer];
  if (in.canPost(0))
    in.post(sizeof(ExitMessage));
  if (in.poll()) {
    std::memcpy(&message, in.getBuffer(0), sizeof(ExitMessage));
    message.reason.back() = '\0';
  }
  return in.isComplete(0) ? &message : nullptr;
}

void ExitMessages::send(int peer, ExitMessage::Kind kind, int64_t numMessages,
                        std::string_view reason) noexcept {
  Link &out = peers[peer].out;
  if (out.getNumReserved() > 0)
    return;
  out.reserve(1);
  auto *message = new (out.getBuffer(0)) ExitMessage();
  message->kind = kind;
  message->numMessages = numMessages;
  reason.copy(message->reason.data(), message->reason.size() - 1);
  try {
    out.post(sizeof(ExitMessage));
  } catch (const std::exception &) {
    // The peer is gone, or will time out.
    return;
  }
}

void ExitMessages::flush() noexcept {
  Patience patience(1);
  for (Peer &peer : peers) {
    try {
      // A peer that has sent its own exit message may have stopped listening.
      while (!peer.out.canPost(0) && !peer.out.isComplete(0) && !peer.out.poll() &&
             find(peer.in.getPeer()) == nullptr && !patience.isSpent())
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    } catch (const std::exception &) {
      // The other peers can still be told.
      continue;
    }
  }
}

void ExitMessages::leakBuffers() {
  for (Peer &peer : peers) {
    peer.in.leakBuffers();
    peer.out.leakBuffers();
  }
}

} // namespace autopar
