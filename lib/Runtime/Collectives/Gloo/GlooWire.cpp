#include "Channel.h"
#include "Runtime/Collectives/GlooEntry.h"
#include "Runtime/Collectives/Link.h"
#include "autopar/Support/Error.h"

#include <algorithm>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <optional>

namespace autopar {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// How long a broken connection goes unreported, so that the peer's own reason is read first.
constexpr auto reasonTime = 200ms;
/// How long closing waits for peers that are not closing too.
constexpr auto closingTime = 1s;
constexpr int goodbyeSlot = Wire::numLanes, channelsPerPeer = 2 * Wire::numLanes;

class SetupStore final : public gloo::rendezvous::Store {
public:
  explicit SetupStore(const GlooSetup &setup) : setup(setup) {}

  void set(const std::string &key, const std::vector<char> &data) override {
    setup.set(key, {data.data(), data.size()});
  }

  std::vector<char> get(const std::string &key) override {
    std::string value = setup.await(key);
    return {value.begin(), value.end()};
  }

  using Store::wait;
  void wait(const std::vector<std::string> &keys) override {
    for (const std::string &key : keys)
      setup.await(key);
  }

private:
  const GlooSetup &setup;
};

/// One TCP connection to each peer, which a thread of Gloo's serves. A lane is a slot.
class GlooWire final : public Wire {
public:
  explicit GlooWire(const GlooSetup &setup)
      : context(setup.rank, setup.numRanks),
        channels(static_cast<size_t>(setup.numRanks) * channelsPerPeer) {
    gloo::transport::tcp::attr place;
    if (setup.interface.empty())
      place.hostname = setup.address;
    else
      place.iface = setup.interface;
    std::shared_ptr<gloo::transport::Device> device = gloo::transport::tcp::CreateDevice(place);
    // This time-out applies only to connecting, which all ranks have reached.
    context.setTimeout(
        std::chrono::seconds(static_cast<int>(std::clamp(setup.timeoutSeconds, 1.0, 120.0))));
    SetupStore store(setup);
    context.connectFullMesh(store, device);
  }

  int getRank() const override { return context.rank; }
  int getNumRanks() const override { return context.size; }

  Ticket send(int peer, int lane, std::span<const std::byte> bytes) override {
    return post(peer, lane, /*isOutgoing=*/true,
                {const_cast<std::byte *>(bytes.data()), bytes.size()});
  }

  Ticket receive(int peer, int lane, std::span<std::byte> bytes) override {
    return post(peer, lane, /*isOutgoing=*/false, bytes);
  }

  bool test(Ticket ticket) override {
    size_t index = ticket % channels.size();
    const GlooChannel &channel = *channels[index];
    // The connection's state is read first, since a message may complete just before it closes.
    bool isBroken = channel.isBroken();
    if (channel.isComplete(static_cast<int64_t>(ticket / channels.size())))
      return true;
    // Ranks listen for exit messages all the time, also from peers that have finished.
    if (!isBroken || index % numLanes == static_cast<size_t>(LinkKind::Exit))
      return false;
    if (!brokenSince)
      brokenSince = Clock::now();
    if (Clock::now() - *brokenSince < reasonTime)
      return false;
    throw Error("rank " + std::to_string(index / channelsPerPeer) +
                " has left the job: the connection to it is closed");
  }

  void abort() noexcept override { hasFailed = true; }

  bool close() noexcept override try {
    if (hasFailed)
      context.closeConnections();
    else
      closeAfterGoodbyes();
    channels.clear();
    return true;
  } catch (const std::exception &) {
    return false;
  }

private:
  Ticket post(int peer, int lane, bool isOutgoing, std::span<std::byte> bytes) {
    size_t index = peer * channelsPerPeer + (isOutgoing ? numLanes : 0) + lane;
    if (!channels[index])
      channels[index] = std::make_unique<GlooChannel>(context, peer, lane, isOutgoing);
    return channels[index]->post(bytes) * channels.size() + index;
  }

  /// Gloo resets a connection that it closes, which drops what the peer has not read yet.
  void closeAfterGoodbyes() {
    std::vector<std::byte> bytes(getNumRanks());
    std::deque<GlooChannel> goodbyes;
    for (int peer = 0; peer < getNumRanks(); ++peer)
      for (bool isOutgoing : {false, true})
        if (peer != getRank())
          goodbyes.emplace_back(context, peer, goodbyeSlot, isOutgoing)
              .post({&bytes[isOutgoing ? getRank() : peer], 1});
    auto isOver = [](const GlooChannel &own) { return own.isComplete(0) || own.isBroken(); };
    for (auto end = Clock::now() + closingTime;
         !std::ranges::all_of(goodbyes, isOver) && Clock::now() < end;)
      std::this_thread::sleep_for(200us);
    // A buffer must not go while Gloo may still use it.
    context.closeConnections();
  }

  gloo::rendezvous::Context context;
  /// The channels, indexed by peer, direction and lane. A ticket is a message's number times the
  /// number of channels, plus the channel's index.
  std::vector<std::unique_ptr<GlooChannel>> channels;
  std::optional<Clock::time_point> brokenSince;
  bool hasFailed = false;
};

} // namespace
} // namespace autopar

autopar::Wire *autoparCreateGlooWire(const autopar::GlooSetup &setup) {
  auto explain = [&](const std::exception &error) {
    return autopar::Error("rank " + std::to_string(setup.rank) + " cannot connect from " +
                          (setup.interface.empty() ? setup.address : setup.interface) +
                          " to the other ranks: " + error.what() +
                          "; set GLOO_SOCKET_IFNAME to an interface that they all reach");
  };
  try {
    return new autopar::GlooWire(setup);
  } catch (const gloo::Exception &error) {
    throw explain(error);
  } catch (const gloo::EnforceNotMet &error) {
    throw explain(error);
  }
}
