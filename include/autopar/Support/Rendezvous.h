#ifndef AUTOPAR_SUPPORT_RENDEZVOUS_H
#define AUTOPAR_SUPPORT_RENDEZVOUS_H

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace autopar {

/// An event, such as a collective, that blocks its members until all of them have reached it.
struct Rendezvous {
  /// Two members are at the same rendezvous if both of these agree. They then name the same
  /// members.
  std::string_view identity;
  int round = 0;
  /// The participants that it joins, including the one that is at it.
  std::span<const int> members;
};

/// Simulates participants, numbered from 0, each of which goes through a sequence of rendezvous.
class DeadlockFinder {
public:
  virtual ~DeadlockFinder() = default;

  /// Runs all sequences to their ends, or else returns what `describeDeadlock` says. No choice of
  /// who goes first changes the outcome, so one run is a proof.
  std::optional<std::string> findDeadlock(int numParticipants);

protected:
  /// Moves the participant on to its next rendezvous, if it has one. The views in the result must
  /// last until the participant moves again.
  virtual std::optional<Rendezvous> advance(int participant) = 0;
  virtual std::string describeParticipant(int participant) const = 0;
  /// The rendezvous that `advance` last gave for the participant.
  virtual std::string describeRendezvous(int participant) const = 0;
};

/// Where a participant is stuck, and for which participant it waits there.
struct Blockage {
  std::string place;
  int awaited = 0;
};

/// Follows the waits from a participant that is stuck. Gives an indented line for each hop of the
/// cycle that they lead to, or for the wait for one that has finished and so has no blockage. Each
/// line starts with a line feed.
std::string describeDeadlock(int participant, const std::function<std::string(int)> &getName,
                             const std::function<std::optional<Blockage>(int)> &getBlockage);

} // namespace autopar

#endif // AUTOPAR_SUPPORT_RENDEZVOUS_H
