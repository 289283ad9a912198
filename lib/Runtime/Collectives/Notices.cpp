#include "Notices.h"

#include "Timeout.h"

#include <cstring>
#include <thread>

namespace autopar {

Notices::Notices(Wire &wire) {
  peers.reserve(wire.getNumRanks());
  for (int peer = 0; peer < wire.getNumRanks(); ++peer)
    peers.push_back({{wire, peer, Lane::Notices, /*isOutgoing=*/false, sizeof(Notice)},
                     {wire, peer, Lane::Notices, /*isOutgoing=*/true, sizeof(Notice)}});
}

const Notice *Notices::find(int peer) {
  auto &[in, out, notice] = peers[peer];
  if (in.canPost(0))
    in.post(sizeof(Notice));
  if (in.poll()) {
    std::memcpy(&notice, in.getBuffer(0), sizeof(Notice));
    notice.reason.back() = '\0';
  }
  return in.isComplete(0) ? &notice : nullptr;
}

void Notices::send(int peer, Notice::Kind kind, int64_t numMessages,
                   std::string_view reason) noexcept {
  Link &out = peers[peer].out;
  if (out.getNumReserved() > 0)
    return;
  out.reserve(1);
  auto *notice = new (out.getBuffer(0)) Notice();
  notice->kind = kind;
  notice->numMessages = numMessages;
  reason.copy(notice->reason.data(), notice->reason.size() - 1);
  try {
    out.post(sizeof(Notice));
  } catch (const std::exception &) {
    // The peer is gone, or will time out.
    return;
  }
}

void Notices::flush() noexcept {
  Patience patience(1);
  for (Peer &peer : peers) {
    try {
      // A peer that has sent its own notice may have stopped listening.
      while (!peer.out.canPost(0) && !peer.out.isComplete(0) && !peer.out.poll() &&
             find(peer.in.getPeer()) == nullptr && !patience.isSpent())
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    } catch (const std::exception &) {
      // The other peers can still be told.
      continue;
    }
  }
}

void Notices::leakBuffers() {
  for (Peer &peer : peers) {
    peer.in.leakBuffers();
    peer.out.leakBuffers();
  }
}

} // namespace autopar
