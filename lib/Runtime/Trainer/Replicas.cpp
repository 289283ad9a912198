#include "Replicas.h"

#include "Runtime/Checkpoint/Manifest.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <cstring>

namespace autopar {

std::vector<Numbers> collect(LocalRanks &ranks, std::string_view purpose,
                             FunctionRef<Numbers(const Executor &)> job) {
  std::vector<Numbers> own(ranks.getExecutors().size());
  ranks.getWorld().together(purpose, [&] {
    std::vector<std::exception_ptr> failures(own.size());
    ranks.run([&](int index, Executor &executor) {
      try {
        own[index] = job(executor);
      } catch (const std::exception &) {
        failures[index] = std::current_exception();
      }
    });
    for (const std::exception_ptr &failure : failures)
      if (failure)
        std::rethrow_exception(failure);
  });
  if (ranks.getWorld().getNumProcesses() == 1)
    return own;
  // Several processes have one rank each.
  std::string_view bytes(reinterpret_cast<const char *>(own.front().data()),
                         own.front().size() * sizeof(uint64_t));
  std::vector<Numbers> all;
  for (const std::string &part : ranks.getWorld().gather(bytes, purpose))
    if (Numbers &numbers = all.emplace_back(part.size() / sizeof(uint64_t)); !numbers.empty())
      std::memcpy(numbers.data(), part.data(), numbers.size() * sizeof(uint64_t));
  return all;
}

std::vector<Numbers> hashState(LocalRanks &ranks, std::string_view purpose,
                               FunctionRef<bool(const TensorSpec &)> isWanted) {
  const LoadedExecutable &executable = ranks.getExecutable();
  return collect(ranks, purpose, [&](const Executor &executor) {
    Numbers own(executable.getState().size());
    for (int i = 0; i < std::ssize(own); ++i)
      if (const proto::Buffer &buffer = executable.getProgram(executor.getRank()).state(i);
          isWanted(executable.getState()[i]))
        own[i] = checkpoint::hashBytes(executor.read(buffer), buffer.bytes());
    return own;
  });
}

void requireSameWeights(LocalRanks &ranks) {
  if (ranks.getWorld().getNumProcesses() == 1)
    return;
  const LoadedExecutable &executable = ranks.getExecutable();
  std::vector<Numbers> hashes = hashState(ranks, "comparing the weights",
                                          [](const TensorSpec &spec) { return spec.isWeight(); });
  for (size_t i = 0; i < executable.getState().size(); ++i) {
    const TensorSpec &spec = executable.getState()[i];
    std::map<Shard, int> holders;
    for (int rank = 0; spec.isWeight() && rank < std::ssize(hashes); ++rank) {
      int first = holders.try_emplace(getShard(spec.layout, executable.getMesh(), rank), rank)
                      .first->second;
      if (hashes[rank].at(i) != hashes[first].at(i))
        throw Error(
            "ranks " + std::to_string(first) + " and " + std::to_string(rank) +
            " were given different values for the weight " + quote(spec.getName()) +
            "; give every process the same file, or the same seed before it makes the model");
    }
  }
}

} // namespace autopar
