#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_MIXED_MIXEDTRANSPORT_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_MIXED_MIXEDTRANSPORT_H

#include "Mirror.h"
#include "autopar/Runtime/Collectives/Transport.h"

namespace autopar::mixed {

/// One rank's transport in a job of CPUs and GPUs. A collective within one kind goes to that kind's
/// transport. One with both kinds runs in phases, all of them within `start`, which therefore
/// blocks and cannot be captured. The deadlock proof allows that, and it keeps each rank's calls of
/// both transports in the order of the starts.
class MixedTransport final : public Transport {
public:
  /// `hosts` reaches all ranks, and must outlive this one. `gpus` joins the ascending `gpuRanks`;
  /// it is null on a CPU, and on the job's only GPU.
  MixedTransport(Transport &hosts, std::unique_ptr<Transport> gpus, std::vector<int> gpuRanks);

  int getRank() const override { return hosts.getRank(); }
  int getNumRanks() const override { return hosts.getNumRanks(); }
  std::chrono::nanoseconds getBlockedTime() const override { return hosts.getBlockedTime(); }
  std::unique_ptr<Request> prepare(ResolvedCollective collective) override;
  void abort(const std::string &reason) override;
  void connect(void *stream, std::span<std::byte> memory) override;
  void startTogether(std::span<const Start> starts) override;
  void rejoin() override;
  void check() const override;

private:
  class PhasedRequest;

  bool isGpu(int rank) const;
  /// The transport among the ranks of this one's kind, if it has one.
  Transport *getOwnKind() const { return isGpu(getRank()) ? gpus.get() : &hosts; }

  Transport &hosts;
  std::unique_ptr<Transport> gpus;
  std::vector<int> gpuRanks;
  /// The most that any prepared request needs.
  int64_t stagingBytes = 0, mirrorSourceBytes = 0, mirrorTargetBytes = 0;
  std::span<std::byte> staging;
  /// Null on a CPU.
  std::unique_ptr<Mirror> mirror;
};

} // namespace autopar::mixed

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_MIXED_MIXEDTRANSPORT_H
