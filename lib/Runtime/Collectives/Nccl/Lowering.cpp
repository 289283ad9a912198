#include "Lowering.h"

#include "autopar/Core/Executable.h"
#include "autopar/Executable/Staging.h"

#include <algorithm>
#include <map>

namespace autopar::nccl {
namespace {

/// A shard's dense array, somewhere in a memory.
struct Array {
  const Shard &shard;
  int64_t offset = 0;
  /// The distance of its elements, if they do not touch.
  int64_t stride = 0;
};

class Lowering {
public:
  explicit Lowering(const ResolvedCollective &collective)
      : collective(collective), width(getByteWidth(collective.dtype)),
        widens((collective.dtype == proto::I16 || collective.dtype == proto::U16) &&
               collective.kind != StepKind::AllGather) {}

  LoweredCollective run() {
    if (collective.kind == StepKind::AllReduce)
      lowerAllReduce();
    else if (collective.group.size() > 1 &&
             (collective.kind == StepKind::AllGather || collective.kind == StepKind::ReduceScatter))
      lowerPieces();
    else
      lowerMessages();
    lowered.keeps = keeps.finish();
    lowered.packs = packs.finish();
    lowered.unpacks = unpacks.finish();
    return std::move(lowered);
  }

private:
  void copy(BoxBuilder &boxes, const Shard &part, const Array &from, const Array &to) const {
    int64_t fromStride = std::max(from.stride, width), toStride = std::max(to.stride, width);
    RunList(part, from.shard, to.shard).forEach([&](int64_t source, int64_t target, int64_t size) {
      int64_t step = fromStride == toStride ? size : 1;
      for (int64_t i = 0; i < size; i += step)
        boxes.add(from.offset + (source + i) * fromStride, to.offset + (target + i) * toStride,
                  step * width);
    });
  }

  /// The byte at which `part` starts in `shard`, if it is one run there.
  std::optional<int64_t> findRun(const Shard &part, const Shard &shard) const {
    int64_t first = 0, end = -1;
    RunList(part, shard, part).forEach([&](int64_t offset, int64_t, int64_t size) {
      first = end < 0 ? offset : first;
      end = offset + size;
    });
    return end - first == part.getNumElements() ? std::optional(first * width) : std::nullopt;
  }

  int findPosition(int rank) const {
    return static_cast<int>(std::ranges::find(lowered.group, rank) - lowered.group.begin());
  }

  /// Groups that differ only in their order then share a communicator.
  void useSortedGroup() {
    lowered.group = collective.group;
    std::ranges::sort(lowered.group);
  }

  /// A 16-bit integer is reduced as the upper half of a 32-bit one, which wraps and compares alike.
  Array getStaged(const Shard &shard, int64_t offset) const {
    return widens ? Array{shard, offset + 2, 4} : Array{shard, offset};
  }

  void setReduction(int64_t count) {
    proto::DType dtype = collective.dtype == proto::BOOL ? proto::U8 : collective.dtype;
    if (widens)
      dtype = dtype == proto::I16 ? proto::I32 : proto::U32;
    lowered.operation = {collective.kind, dtype, collective.reduction, count};
    lowered.clearsStaging = widens;
  }

  void lowerAllReduce() {
    const Shard &shard = collective.source;
    if (collective.group.size() < 2 || shard.getNumElements() == 0)
      return copy(keeps, shard, {shard}, {shard});
    useSortedGroup();
    setReduction(shard.getNumElements());
    if (!widens)
      return;
    lowered.stagingBytes = shard.getNumElements() * 4;
    copy(packs, shard, {shard}, getStaged(shard, 0));
    copy(unpacks, shard, getStaged(shard, 0), {shard});
  }

  /// How often the full buffer holds one equal run of each piece in turn, if that is all it holds.
  std::optional<int64_t> findRepeats(const std::vector<Transfer> &pieces, const Shard &full) const {
    int64_t members = std::ssize(lowered.group), count = pieces.front().part->getNumElements();
    if (std::ssize(pieces) != members)
      return std::nullopt;
    int64_t run = INT64_MAX;
    RunList(*pieces[1].part, full, *pieces[1].part).forEach([&](int64_t offset, int64_t, int64_t) {
      run = std::min(run, offset);
    });
    bool fits = run > 0 && count % run == 0 && count / run <= mostRepeatsInPlace;
    for (int64_t member = 0; fits && member < members; ++member) {
      const Shard &part = *pieces[member].part;
      fits = part.getNumElements() == count;
      RunList(part, full, part).forEach([&](int64_t offset, int64_t position, int64_t size) {
        fits &= offset == (position / run * members + member) * run + position % run &&
                position % run + size <= run;
      });
    }
    return fits ? std::optional(count / run) : std::nullopt;
  }

  /// All members see the same pieces of the same full buffer, and so decide alike.
  void lowerPieces() {
    bool gathers = collective.kind == StepKind::AllGather;
    const std::vector<Transfer> &pieces = gathers ? collective.receives : collective.sends;
    const Shard &full = gathers ? collective.target : collective.source;
    if (pieces.empty())
      return;
    lowered.group = collective.group;
    int64_t count = 0;
    for (const Transfer &piece : pieces)
      count = std::max(count, piece.part->getNumElements());
    std::optional<int64_t> repeats = widens ? std::nullopt : findRepeats(pieces, full);
    if (repeats) {
      count /= *repeats;
    } else {
      int64_t stride = widens ? 4 : width;
      int64_t slot = (count * stride + stagingAlignment - 1) / stagingAlignment * stagingAlignment;
      count = slot / stride;
      lowered.stagingBytes = slot * std::ssize(lowered.group);
      for (const auto &[peer, part, peerShard] : pieces) {
        Array staged = getStaged(*part, findPosition(peer) * slot);
        if (!gathers || peer == collective.rank)
          copy(packs, *part, {collective.source}, staged);
        if (gathers || peer == collective.rank)
          copy(unpacks, *part, staged, {collective.target});
      }
    }
    if (gathers)
      lowered.operation = {StepKind::AllGather, proto::U8, Reduction::Sum, count * width};
    else
      setReduction(count);
    lowered.operation->repeats = repeats.value_or(1);
  }

  void lowerMessages() {
    if (collective.group.size() > 1)
      useSortedGroup();
    // Peers that hold replicas get the same part, which is packed once.
    std::map<Shard, Message> packed;
    for (const auto &[peer, part, peerShard] : collective.sends) {
      if (peer == collective.rank) {
        copy(keeps, *part, {collective.source}, {collective.target});
        continue;
      }
      auto [entry, isNew] = packed.try_emplace(*part);
      Message &message = entry->second;
      if (isNew)
        message = place(*part, collective.source);
      if (isNew && message.isStaged)
        copy(packs, *part, {collective.source}, {*part, message.offset});
      lowered.sends.emplace_back(message).peer = findPosition(peer);
    }
    for (const auto &[peer, part, peerShard] : collective.receives) {
      if (peer == collective.rank)
        continue;
      Message &message = lowered.receives.emplace_back(place(*part, collective.target));
      message.peer = findPosition(peer);
      if (message.isStaged)
        copy(unpacks, *part, {*part, message.offset}, {collective.target});
    }
  }

  Message place(const Shard &part, const Shard &shard) {
    int64_t bytes = part.getNumElements() * width;
    if (std::optional<int64_t> offset = findRun(part, shard))
      return {.offset = *offset, .bytes = bytes};
    lowered.stagingBytes += bytes;
    return {.isStaged = true, .offset = lowered.stagingBytes - bytes, .bytes = bytes};
  }

  const ResolvedCollective &collective;
  int64_t width;
  bool widens;
  LoweredCollective lowered;
  BoxBuilder keeps, packs, unpacks;
};

} // namespace

LoweredCollective lowerCollective(const ResolvedCollective &collective) {
  return Lowering(collective).run();
}

} // namespace autopar::nccl
