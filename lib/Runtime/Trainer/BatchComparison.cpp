#include "BatchComparison.h"

#include "Binding.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <cstring>
#include <map>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace autopar {

/// The columns of a row.
constexpr size_t trainsColumn = 0, isShardedColumn = 1, shapeColumn = 2, firstInputColumn = 3;

static std::vector<int> findHolders(const TensorSpec &spec, const Mesh &mesh) {
  std::map<Shard, int> first;
  std::vector<int> holders;
  bool isShared = false;
  for (int rank = 0; rank < mesh.getNumRanks(); ++rank) {
    Shard shard = getShard(spec.layout, mesh, rank);
    holders.push_back(shard.getNumElements() == 0 ? rank
                                                  : first.try_emplace(shard, rank).first->second);
    isShared |= holders.back() != rank;
  }
  return isShared ? holders : std::vector<int>();
}

BatchComparison::BatchComparison(LocalRanks &ranks) : ranks(ranks), inputs(ranks.getNumShapes()) {
  for (int shape = 0; shape < ranks.getNumShapes(); ++shape) {
    const LoadedExecutable &executable = ranks.getExecutable(shape);
    for (const TensorSpec &spec : executable.getInputs())
      inputs[shape].push_back(
          {Shard::full(spec.shape), spec.role == proto::Tensor::BATCH
                                        ? findHolders(spec, executable.getMesh())
                                        : std::vector<int>()});
    width = std::max(width, firstInputColumn + inputs[shape].size());
  }
  rows.resize(width * ranks.getExecutors().size());
}

uint64_t BatchComparison::record(const Call &call) {
  last = call;
  if (!call.isSharded && ranks.getWorld().getNumProcesses() == 1)
    return 0;
  std::span<const TensorSpec> specs = ranks.getExecutable(call.shape).getInputs();
  std::ranges::fill(rows, 0);
  uint64_t common = (call.trains ? 1 : 0) + (call.isSharded ? 2 : 0);
  common = XXH3_64bits_withSeed(&call.shape, sizeof(call.shape), common);
  for (size_t index = 0; index < ranks.getExecutors().size(); ++index) {
    const Executor &executor = *ranks.getExecutors(call.shape)[index];
    uint64_t *row = &rows[index * width];
    row[trainsColumn] = call.trains ? 1 : 0;
    row[isShardedColumn] = call.isSharded ? 1 : 0;
    row[shapeColumn] = call.shape;
    for (int i = 0; i < std::ssize(specs); ++i) {
      const Input &input = inputs[call.shape][i];
      bool isShard = call.isSharded && specs[i].role == proto::Tensor::BATCH;
      const std::optional<DLTensor> &tensor = call.inputs[index][i];
      if ((!tensor && call.checksums.empty()) || (isShard && input.holders.empty()))
        continue;
      uint64_t &checksum = row[firstInputColumn + i];
      checksum = tensor
                     ? hashInput(executor.getDevice().fetch(*tensor, fetched),
                                 isShard ? executor.getDenseInput(i) : input.full, specs[i].dtype)
                     : call.checksums[index][i];
      if (!isShard)
        common = XXH3_64bits_withSeed(&checksum, sizeof(checksum), common);
    }
  }
  return common;
}

void BatchComparison::compare(bool areAlike) {
  auto isShared = [](const Input &input) { return !input.holders.empty(); };
  if (areAlike && !(last.isSharded && std::ranges::any_of(inputs[last.shape], isShared)))
    return;
  if (ranks.getWorld().getNumProcesses() == 1)
    return compareRows(rows);
  // Several processes have one rank each.
  size_t bytes = width * sizeof(uint64_t);
  std::vector<std::string> parts = ranks.getWorld().gather(
      {reinterpret_cast<const char *>(rows.data()), bytes}, "comparing the batches");
  std::vector<uint64_t> all(parts.size() * width);
  for (size_t rank = 0; rank < parts.size(); ++rank)
    parts[rank].copy(reinterpret_cast<char *>(&all[rank * width]), bytes);
  compareRows(all);
}

void BatchComparison::compareRows(std::span<const uint64_t> all) const {
  std::span<const TensorSpec> specs = ranks.getExecutable(last.shape).getInputs();
  auto get = [&](int rank, size_t column) { return all[rank * width + column]; };
  auto name = [](int first, int second) {
    return "ranks " + std::to_string(first) + " and " + std::to_string(second);
  };
  for (int rank = 0; rank < static_cast<int>(all.size() / width); ++rank)
    if (get(rank, shapeColumn) != get(0, shapeColumn))
      throw Error("the processes chose different executables; give all batches of the same shape");
  int firstWithGlobalBatch = -1;
  for (int rank = 0; rank < static_cast<int>(all.size() / width); ++rank) {
    if (get(rank, trainsColumn) != get(0, trainsColumn))
      throw Error("of " + name(0, rank) +
                  ", one trains and the other evaluates; every process must make the same calls");
    bool isSharded = get(rank, isShardedColumn) != 0;
    if (!isSharded && firstWithGlobalBatch < 0)
      firstWithGlobalBatch = rank;
    for (size_t i = 0; i < specs.size(); ++i) {
      auto differsFrom = [&](int other) {
        return get(rank, firstInputColumn + i) != get(other, firstInputColumn + i);
      };
      const std::vector<int> &holders = inputs[last.shape][i].holders;
      if (specs[i].role != proto::Tensor::BATCH) {
        if (differsFrom(0))
          throw Error(name(0, rank) + " were given different values for " +
                      quote(specs[i].getName()) + "; give every process the same");
      } else if (!isSharded) {
        if (differsFrom(firstWithGlobalBatch))
          throw Error(name(firstWithGlobalBatch, rank) + " were given different batches: input " +
                      quote(specs[i].getName()) +
                      " differs. Every process must pass the same global batch, from which each "
                      "rank takes its rows; use no DistributedSampler, and seed shuffling and "
                      "augmentation alike");
      } else if (!holders.empty() && get(holders[rank], isShardedColumn) != 0 &&
                 differsFrom(holders[rank])) {
        throw Error(name(holders[rank], rank) + " hold the same shard of the batch's input " +
                    quote(specs[i].getName()) + ", but were given different values for it");
      }
    }
  }
}

} // namespace autopar
