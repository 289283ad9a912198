#include "Runtime/Collectives/Factories.h"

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
    receives[++lastTicket] = {getNextKey(peer, getRank(), lane), bytes};
    return lastTicket;
  }

  bool test(Ticket ticket) override {
    if (ticket == sent)
      return true;
    const auto &[key, target] = receives.at(ticket);
    std::optional<std::string> message = group.take(key);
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

  std::string getNextKey(int sender, int receiver, int lane) {
    std::string line =
        std::to_string(sender) + "/" + std::to_string(receiver) + "/" + std::to_string(lane);
    return line + "/" + std::to_string(++counts[line]);
  }

  Group group;
  std::map<std::string, int64_t> counts;
  std::map<Ticket, std::pair<std::string, std::span<std::byte>>> receives;
  Ticket lastTicket = sent;
};

} // namespace
} // namespace autopar::tcpstore

std::shared_ptr<autopar::Wire> autopar::createStoreWire(tcpstore::Group group) {
  return std::make_shared<tcpstore::StoreWire>(std::move(group));
}
