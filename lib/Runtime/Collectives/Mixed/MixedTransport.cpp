#include "MixedTransport.h"

#include "Phases.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/Staging.h"

#include <algorithm>

namespace autopar::mixed {

/// Ranges of bytes in a shard's dense array that cover the transfers' parts. One large copy beats
/// many small ones, so each part's range includes its gaps.
static std::vector<Interval> cover(const ResolvedCollective &collective, const Shard &shard,
                                   std::span<const Transfer> transfers) {
  int64_t width = getByteWidth(collective.dtype);
  std::vector<Interval> ranges, joined;
  if (collective.kind == StepKind::AllReduce && shard.getNumElements() > 0)
    ranges.push_back({0, shard.getNumElements() * width});
  for (const Transfer &transfer : transfers) {
    Interval &range = ranges.emplace_back(INT64_MAX, 0);
    RunList(*transfer.part, shard, shard).forEach([&](int64_t offset, int64_t, int64_t length) {
      range = {std::min(range.begin, offset * width), (offset + length) * width};
    });
  }
  std::ranges::sort(ranges);
  for (const Interval &range : ranges) {
    if (joined.empty() || joined.back().end < range.begin)
      joined.push_back(range);
    joined.back().end = std::max(joined.back().end, range.end);
  }
  return joined;
}

class MixedTransport::PhasedRequest final : public Request {
public:
  PhasedRequest(MixedTransport &transport, Phases phases)
      : transport(transport), forwards(phases.forwards) {
    auto need = [](int64_t &most, int64_t bytes) { most = std::max(most, bytes); };
    if (const auto &phase = phases.before) {
      int64_t bytes = phase->target.getNumElements() * getByteWidth(phase->dtype);
      if (phases.stagesSum) {
        sumOffset = getSumOffset(phase->dtype, bytes, transport.isGpu(phase->rank));
        need(transport.stagingBytes, *sumOffset + bytes);
      }
      before = transport.getOwnKind()->prepare(*phase);
    }
    if (const auto &phase = phases.across) {
      downloads = cover(*phase, phase->source, phase->sends);
      uploads = cover(*phase, phase->target, phase->receives);
      need(transport.mirrorSourceBytes, downloads.empty() ? 0 : downloads.back().end);
      need(transport.mirrorTargetBytes, uploads.empty() ? 0 : uploads.back().end);
      across = transport.hosts.prepare(*phase);
    }
    if (phases.after)
      after = transport.getOwnKind()->prepare(*phases.after);
  }

  void start(const std::byte *source, std::byte *target) override {
    const std::byte *outgoing = source;
    if (before) {
      std::byte *sum = sumOffset ? transport.staging.data() + *sumOffset : target;
      run(*before, source, sum);
      outgoing = sum;
    }
    // What an upload writes between its parts is garbage, which `after` replaces.
    if (Mirror *mirror = transport.mirror.get(); across && mirror != nullptr) {
      run(*across, mirror->download(outgoing, downloads), mirror->getTarget());
      mirror->upload(target, uploads);
    } else if (across) {
      run(*across, outgoing, target);
    }
    if (after)
      run(*after, forwards ? target : source, target);
  }

  void wait() override {}

private:
  static void run(Request &request, const std::byte *source, std::byte *target) {
    request.start(source, target);
    request.wait();
  }

  MixedTransport &transport;
  std::unique_ptr<Request> before, across, after;
  bool forwards;
  /// Where `before` writes in the staging memory, if it does.
  std::optional<int64_t> sumOffset;
  std::vector<Interval> downloads, uploads;
};

MixedTransport::MixedTransport(Transport &hosts, std::unique_ptr<Transport> gpus,
                               std::vector<int> gpuRanks)
    : hosts(hosts), gpus(std::move(gpus)), gpuRanks(std::move(gpuRanks)) {}

bool MixedTransport::isGpu(int rank) const { return std::ranges::binary_search(gpuRanks, rank); }

std::unique_ptr<Request> MixedTransport::prepare(ResolvedCollective collective) {
  auto isOwnKind = [&](int member) { return isGpu(member) == isGpu(getRank()); };
  if (Transport *own = getOwnKind(); own && std::ranges::all_of(collective.group, isOwnKind))
    return own->prepare(std::move(collective));
  return std::make_unique<PhasedRequest>(*this, splitIntoPhases(collective, gpuRanks));
}

void MixedTransport::abort(const std::string &reason) {
  hosts.abort(reason);
  if (gpus)
    gpus->abort(reason);
}

void MixedTransport::connect(void *stream, std::span<std::byte> memory) {
  if (std::ssize(memory) < stagingBytes)
    throw Error("malformed executable: its sums within one kind of device need " +
                std::to_string(stagingBytes) + " bytes of staging memory, but it has " +
                std::to_string(memory.size()));
  staging = memory;
  if (gpus)
    gpus->connect(stream, memory);
  mirror.reset();
  if (isGpu(getRank()))
    mirror = createMirror(stream, mirrorSourceBytes, mirrorTargetBytes, [this] { check(); });
}

/// NCCL's part of the group starts first. No CPU takes part in that, so the ranks still start what
/// they share in one order.
void MixedTransport::startTogether(std::span<const Start> starts) {
  if (!gpus || starts.size() < 2)
    return Transport::startTogether(starts);
  std::vector<Start> direct, phased;
  for (const Start &start : starts)
    (dynamic_cast<PhasedRequest *>(start.request) != nullptr ? phased : direct).push_back(start);
  gpus->startTogether(direct);
  Transport::startTogether(phased);
}

void MixedTransport::rejoin() {
  if (gpus)
    gpus->rejoin();
}

void MixedTransport::check() const {
  if (gpus)
    gpus->check();
}

} // namespace autopar::mixed
