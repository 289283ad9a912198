#ifndef AUTOPAR_RUNTIME_WIRE_H
#define AUTOPAR_RUNTIME_WIRE_H

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

namespace autopar {

/// Carries bytes between ranks that each have a process. The runtime builds collectives, time-outs
/// and the spreading of failures on it.
///
/// The messages from one rank to another in one lane match the receives in order, and have exactly
/// their size: 1 byte or more, and at most a piece. One lane must not hold up another. A send may
/// stay incomplete until it is received, and a rank sends nothing to itself.
///
/// No call may block. Calls come from several threads, one at a time, and an exception from one
/// stops the job with its message.
class Wire {
public:
  /// Names an operation until `test` has returned true for it.
  using Ticket = uint64_t;
  static constexpr int numLanes = 3;

  virtual ~Wire() = default;

  virtual int getRank() const = 0;
  virtual int getNumRanks() const = 0;

  virtual Ticket send(int peer, int lane, std::span<const std::byte> bytes) = 0;
  virtual Ticket receive(int peer, int lane, std::span<std::byte> bytes) = 0;
  /// Whether the operation is complete. It is called often enough to drive the wire's progress.
  virtual bool test(Ticket ticket) = 0;

  /// Says that the job has failed, so that nothing may wait for a peer from now on. The peers have
  /// been sent the reason.
  virtual void abort() noexcept = 0;
  /// The last call. Gives up the incomplete operations, which exist even after a job that went
  /// well. Returns false if their buffers may still be touched, and these are then never freed.
  virtual bool close() noexcept = 0;

  /// Returns true only the first time, since a wire serves one world.
  bool claim() { return !isClaimed.test_and_set(); }

private:
  std::atomic_flag isClaimed;
};

} // namespace autopar

#endif // AUTOPAR_RUNTIME_WIRE_H
