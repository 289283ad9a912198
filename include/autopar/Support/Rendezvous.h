#ifndef AUTOPAR_SUPPORT_RENDEZVOUS_H
#define AUTOPAR_SUPPORT_RENDEZVOUS_H

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace autopar {

/// An event that holds each of its members until all of them have reached it.
struct Meeting {
  /// Two members are at the same meeting if both of these agree. They then name the same members.
  std::string_view identity;
  int round = 0;
  /// The node itself is among them.
  std::span<const int> members;
};

/// Nodes, numbered from 0, each of which goes through a stream of meetings.
class Rendezvous {
public:
  virtual ~Rendezvous() = default;

  /// Runs all streams to their ends, or else returns what `describeDeadlock` says. No choice of who
  /// goes first changes the outcome, so one run is a proof.
  std::optional<std::string> findDeadlock(int numNodes);

protected:
  /// Moves the node on to its next meeting, if it has one. The meeting's views must last until the
  /// node moves again.
  virtual std::optional<Meeting> advance(int node) = 0;
  virtual std::string describeNode(int node) const = 0;
  /// The meeting that `advance` last gave for the node.
  virtual std::string describeMeeting(int node) const = 0;
};

/// Where a node is stuck, and for which node it waits there.
struct Blockage {
  std::string place;
  int awaited = 0;
};

/// Follows the waits from a node that is stuck. Gives an indented line for each hop of the cycle
/// that they lead to, or for the wait for a node that has finished and so has no blockage. Each
/// line starts with a line feed.
std::string describeDeadlock(int node, const std::function<std::string(int)> &getName,
                             const std::function<std::optional<Blockage>(int)> &getBlockage);

} // namespace autopar

#endif // AUTOPAR_SUPPORT_RENDEZVOUS_H
