#include "Runtime/Collectives/Factories.h"

#include "Runtime/Collectives/ExitMessages.h"
#include "autopar/Support/Error.h"

#include <map>

namespace autopar::tcpstore {
namespace {

class StoreWire final : public Wire {
public:
  explicit StoreWire(Group group) : group(std::move(group)) {}

  int getRank() const override { return group.getRank(); }
  int getNumRanks() const override { return group.getNumRanks(); }

  Ticket send(int peer, int lane, std::span<const std::byte> bytes) override {
    group.set(getNextKey(getRank(), peer, lane),
              {reinterpret_cast<const char *>(bytes.data()), bytes.size()});
    return sent;
  }

  Ticket receive(int peer, int lane, std::span<std::byte> bytes) override {
    receives[++lastTicket] = {getNextKey(peer, getRank(), lane), bytes, peer, lane};
    return lastTicket;
  }

  bool test(Ticket ticket) override {
    if (ticket == sent)
      return true;
    const auto &[key, target, peer, lane] = receives.at(ticket);
    bool isExit = group.hasOwnServer() && lane == static_cast<int>(LinkKind::Exit);
    std::optional<std::string> message = isExit ? takeExitMessage(key, peer) : group.take(key);
    if (!message)
      return false;
    message->copy(reinterpret_cast<char *>(target.data()), target.size());
    receives.erase(ticket);
    return true;
  }

  void abort() noexcept override {}
  bool close() noexcept override { return true; }

private:
  /// The ticket of every send, which is complete once it is on its way to the store.
  static constexpr Ticket sent = 0;

  struct Receive {
    std::string key;
    std::span<std::byte> target;
    int peer = 0, lane = 0;
  };

  /// Makes up the message that a killed process could not send.
  std::optional<std::string> takeExitMessage(const std::string &key, int peer) {
    std::string reason;
    try {
      // A peer that ends in order has set its message before that.
      bool hasEnded = group.hasEnded(peer);
      if (std::optional<std::string> message = group.take(key); message || !hasEnded)
        return message;
      reason = "rank " + std::to_string(peer) + " has left the job: its connection is closed";
    } catch (const Error &error) {
      reason = "rank 1 has left the job: " + std::string(error.what());
    }
    ExitMessage message{ExitMessage::Kind::Failed};
    reason.copy(message.reason.data(), message.reason.size() - 1);
    return std::string(reinterpret_cast<const char *>(&message), sizeof(message));
  }

  std::string getNextKey(int sender, int receiver, int lane) {
    std::string line =
        std::to_string(sender) + "/" + std::to_string(receiver) + "/" + std::to_string(lane);
    return line + "/" + std::to_string(++counts[line]);
  }

  Group group;
  std::map<std::string, int64_t> counts;
  std::map<Ticket, Receive> receives;
  Ticket lastTicket = sent;
};

} // namespace
} // namespace autopar::tcpstore

std::shared_ptr<autopar::Wire> autopar::createStoreWire(tcpstore::Group group) {
  return std::make_shared<tcpstore::StoreWire>(std::move(group));
}
