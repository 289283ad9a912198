#include "Support.h"

using namespace autopar;
using namespace autopar::capi;

static_assert(AUTOPAR_WIRE_LANES == Wire::numLanes);

namespace {
class CallbackWire final : public Wire {
public:
  explicit CallbackWire(const AutoparWire &wire) : wire(wire) {
    require(wire.send, "the wire's send");
    require(wire.receive, "the wire's receive");
    require(wire.test, "the wire's test");
    require(wire.close, "the wire's close");
  }

  int getRank() const override { return wire.rank; }
  int getNumRanks() const override { return wire.numRanks; }

  Ticket send(int peer, int lane, std::span<const std::byte> bytes) override {
    Ticket ticket = 0;
    check(wire.send(wire.context, peer, lane, bytes.data(), bytes.size(), &ticket));
    return ticket;
  }

  Ticket receive(int peer, int lane, std::span<std::byte> bytes) override {
    Ticket ticket = 0;
    check(wire.receive(wire.context, peer, lane, bytes.data(), bytes.size(), &ticket));
    return ticket;
  }

  bool test(Ticket ticket) override {
    int isDone = 0;
    check(wire.test(wire.context, ticket, &isDone));
    return isDone != 0;
  }

  void abort() noexcept override {
    if (wire.abort != nullptr)
      wire.abort(wire.context);
  }

  bool close() noexcept override { return wire.close(wire.context) != 0; }

private:
  static void check(const char *complaint) {
    if (complaint != nullptr)
      throw Error(complaint);
  }

  AutoparWire wire;
};
} // namespace

AutoparStatus autoparOptionsSetWire(AutoparOptions *options, const AutoparWire *wire) {
  return guard([&] {
    require(options, "the options")->options.world.wire =
        std::make_shared<CallbackWire>(*require(wire, "the wire"));
  });
}
