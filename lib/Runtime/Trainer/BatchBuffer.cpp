#include "autopar/Runtime/Trainer/BatchBuffer.h"

#include "Binding.h"
#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"

#include <algorithm>

namespace autopar {

BatchBuffer::BatchBuffer(const LocalRanks &owner)
    : identity(owner.getIdentity()), executables(owner.getExecutables()),
      hasPeers(owner.getWorld().getNumProcesses() > 1) {
  for (const auto &executable : executables) {
    std::vector<Shard> &full = fullInputs.emplace_back();
    for (const TensorSpec &spec : executable->getInputs())
      full.push_back(Shard::full(spec.shape));
    bound.resize(std::max(bound.size(), full.size()));
  }
  for (const std::unique_ptr<Executor> &executor : owner.getExecutors()) {
    Rank &rank = ranks.emplace_back();
    rank.number = executor->getRank();
    size_t most = 0;
    for (const auto &executable : executables) {
      std::vector<Part> &parts = rank.parts.emplace_back();
      size_t end = 0;
      for (const TensorSpec &spec : executable->getInputs()) {
        Shard shard = getShard(spec.layout, executable->getMesh(), rank.number);
        size_t bytes = spec.role == proto::Tensor::BATCH
                           ? shard.getNumElements() * getByteWidth(spec.dtype)
                           : 0;
        parts.push_back({shard, Shard::full(shard.getShape()), shard.getShape(), end, bytes});
        end += (bytes + 255) / 256 * 256;
      }
      most = std::max(most, end);
    }
    rank.area = executor->getDevice().createInputArea(most);
    rank.pieces.reserve(bound.size());
    checksums.emplace_back(bound.size());
  }
}

std::span<const int64_t> BatchBuffer::getInputShape(const Rank &rank, int executable,
                                                    int input) const {
  return isSharded ? rank.parts[executable][input].shape
                   : executables[executable]->getInputs()[input].shape;
}

int BatchBuffer::chooseExecutable(const Batch &batch) const {
  auto count = static_cast<int>(executables.size());
  if (batch.executable && (*batch.executable < 0 || *batch.executable >= count))
    throw Error("the trainer had no executable " + std::to_string(*batch.executable) +
                " when the batch buffer was made");
  if (batch.executable || count == 1)
    return batch.executable.value_or(0);
  std::optional<int> first;
  for (int executable = 0; executable < count; ++executable) {
    bool fits = true;
    for (size_t index = 0; index < ranks.size(); ++index)
      fits &= matchInputs(
          executables[executable]->getInputs(),
          [&](int input) { return getInputShape(ranks[index], executable, input); },
          getRankTensors(batch, index, ranks.size()));
    if (fits && !first)
      first = executable;
    else if (fits && describeBatch(*executables[executable]) != describeBatch(*executables[*first]))
      throw Error("the shards fit both executable " + std::to_string(*first) + " and " +
                  std::to_string(executable) + "; say which one is meant");
  }
  if (!first)
    throw Error(describeMismatch(executables, batch));
  return *first;
}

void BatchBuffer::fillRank(size_t index, int executable, const Batch &batch) {
  std::span<const TensorSpec> specs = executables[executable]->getInputs();
  Rank &rank = ranks[index];
  const std::vector<Part> &parts = rank.parts[executable];
  // A global batch is bound and hashed once, for all ranks.
  if (isSharded || index == 0) {
    bindTensors(
        specs, [&](int input) { return getInputShape(rank, executable, input); },
        getRankTensors(batch, index, ranks.size()), isSharded, nullptr, bound);
    for (size_t i = 0; i < specs.size() && (isSharded || hasPeers); ++i)
      if (const std::optional<DLTensor> &tensor = bound[i])
        checksums[index][i] = hashInput(
            *tensor, isSharded ? parts[i].dense : fullInputs[executable][i], specs[i].dtype);
  }
  size_t bytes = parts.empty() ? 0 : parts.back().offset + parts.back().bytes;
  rank.area->write(bytes, [&](std::byte *start) {
    for (size_t i = 0; i < specs.size(); ++i)
      if (const std::optional<DLTensor> &tensor = bound[i])
        extractShard(*tensor, isSharded ? parts[i].dense : parts[i].shard, specs[i].dtype,
                     start + parts[i].offset);
  });
}

void BatchBuffer::fill(const Batch &batch) {
  std::scoped_lock lock(mutex);
  filledFor.reset();
  if (batch.buffer != nullptr)
    throw Error("a batch buffer is filled from tensors, and not from a buffer");
  for (const auto &[name, tensor] : batch.tensors)
    if (!isOnHost(tensor))
      throw Error(std::string("input '") + name +
                  "' is not in the CPU's memory, so it cannot be prefetched; pass it to the step");
  isSharded = batch.isSharded;
  int executable = chooseExecutable(batch);
  for (size_t index = 0; index < ranks.size(); ++index) {
    if (isSharded)
      withContext("rank " + std::to_string(ranks[index].number),
                  [&] { fillRank(index, executable, batch); });
    else
      fillRank(index, executable, batch);
  }
  filledFor = executable;
}

void BatchBuffer::clear() {
  std::scoped_lock lock(mutex);
  filledFor.reset();
}

int BatchBuffer::requireFilled(const LocalRanks &owner, std::optional<int> wanted) const {
  if (identity != owner.getIdentity())
    throw Error("the batch buffer belongs to another trainer");
  if (!filledFor)
    throw Error("the batch buffer is empty; fill it first");
  if (wanted.value_or(*filledFor) != *filledFor)
    throw Error("the batch buffer is filled for executable " + std::to_string(*filledFor) +
                ", but the call names executable " + std::to_string(wanted.value_or(0)));
  return *filledFor;
}

void BatchBuffer::read(int index, const Executor &executor) {
  Rank &rank = ranks[index];
  rank.pieces.clear();
  for (int input = 0; const Part &part : rank.parts[filledFor.value_or(0)]) {
    if (part.bytes > 0)
      rank.pieces.push_back({part.offset, executor.getInputMemory(input).first(part.bytes)});
    ++input;
  }
  rank.area->read(rank.pieces);
}

} // namespace autopar
