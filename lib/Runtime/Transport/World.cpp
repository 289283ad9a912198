#include "autopar/Runtime/World.h"

#include "autopar/Core/Error.h"
#include "autopar/Core/Text.h"

#include <numeric>

namespace autopar {

void World::together(std::string_view purpose, FunctionRef<void()> attempt) {
  if (getNumProcesses() == 1)
    return attempt();
  std::string complaint;
  try {
    attempt();
  } catch (const std::exception &error) {
    complaint = "rank " + std::to_string(getTransports().front()->getRank()) + ": " + error.what();
  }
  for (const std::string &message : gather(complaint, purpose))
    if (!message.empty())
      throw Error(message);
}

namespace {

class ThreadWorld final : public World {
public:
  explicit ThreadWorld(int numRanks) : transports(createThreadTransports(numRanks)) {}

  int getProcess() const override { return 0; }
  int getNumProcesses() const override { return 1; }
  std::span<const std::unique_ptr<Transport>> getTransports() override { return transports; }
  int getNumRanksOnCores() const override { return static_cast<int>(transports.size()); }

  std::vector<int> getRanksOnMachine() const override {
    std::vector<int> ranks(transports.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  std::vector<std::string> gather(std::string_view bytes, std::string_view) override {
    return {std::string(bytes)};
  }

private:
  std::vector<std::unique_ptr<Transport>> transports;
};

} // namespace

std::unique_ptr<World> createWorld(const WorldOptions &options, int numRanks) {
  if (options.transport != "threads")
    throw Error("there is no transport " + quote(options.transport) + "; use 'threads'");
  return std::make_unique<ThreadWorld>(numRanks);
}

} // namespace autopar
