#include "autopar/Executable/Collective.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Rendezvous.h"

namespace autopar {
namespace {

/// Steps all ranks through one entry, with the real groups of its collectives.
class RankDeadlockFinder : public DeadlockFinder {
public:
  RankDeadlockFinder(const LoadedExecutable &executable, const std::string &entryName)
      : resolver(executable.getMesh(), executable.getNumMicroBatches()) {
    for (int rank = 0; rank < executable.getMesh().getNumRanks(); ++rank)
      cursors.emplace_back().entry = findEntry(executable.getProgram(rank), entryName);
  }

private:
  struct Cursor {
    const proto::Entry *entry = nullptr;
    int next = 0;
    std::string description;
  };

  std::optional<Rendezvous> advance(int rank) override {
    Cursor &cursor = cursors[rank];
    while (cursor.next < cursor.entry->instructions_size()) {
      const proto::Instruction &instruction = cursor.entry->instructions(cursor.next++);
      if (!instruction.has_start())
        continue;
      auto [description, group] = resolver.check(instruction.start(), rank);
      if (group.size() < 2)
        continue;
      cursor.description = std::move(description);
      return Rendezvous{.identity = cursor.description, .members = group};
    }
    return std::nullopt;
  }

  std::string describeParticipant(int rank) const override {
    return "rank " + std::to_string(rank);
  }

  std::string describeRendezvous(int rank) const override {
    const Cursor &cursor = cursors[rank];
    const std::string &location = cursor.entry->instructions(cursor.next - 1).location();
    return location.empty() ? cursor.description : cursor.description + " (" + location + ")";
  }

  CollectiveResolver resolver;
  std::vector<Cursor> cursors;
};

} // namespace

void LoadedExecutable::checkCollectives(const std::string &entryName) const {
  RankDeadlockFinder ranks(*this, entryName);
  if (std::optional<std::string> waits = ranks.findDeadlock(mesh.getNumRanks()))
    throw Error("the ranks disagree about the collectives that they share:" + *waits);
}

} // namespace autopar
