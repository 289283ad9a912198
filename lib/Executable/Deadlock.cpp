#include "autopar/Executable/Deadlock.h"

#include "autopar/Core/Executable.h"
#include "autopar/Sharding/Layout.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Rendezvous.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <map>
#include <set>

namespace autopar {
namespace {

constexpr int noMicroBatch = -1;

/// The start of a collective, which may run in any micro-batch.
struct Start {
  const proto::Instruction *instruction;
  std::string identity;
  /// The programs that take part.
  std::span<const int> members;
};

/// The starts of one list, which run once in each of the micro-batches [first, first + count).
struct Stretch {
  std::span<const Start> starts;
  int first, count;
};

/// Reads collectives, and knows which programs they join.
class StartReader {
public:
  explicit StartReader(const proto::Executable &executable)
      : mesh(Mesh::parse(executable.mesh())),
        timedMesh(mesh.withTime(std::max(executable.micro_batches(), 1))) {
    std::optional<Axis> axis = mesh.findAxis(AxisRole::Pipeline);
    programsOfStage.resize(axis ? axis->size : 1);
    for (int program = 0; program < executable.programs_size(); ++program) {
      if (executable.programs(program).ranks().empty())
        throw Error("program " + std::to_string(program) + " has no ranks");
      for (int rank : executable.programs(program).ranks()) {
        if (rank < 0 || rank >= numRanks)
          throw Error("mesh " + quote(mesh.str()) + " has no rank " + std::to_string(rank));
        std::vector<int> &programs = programsOfStage[axis ? mesh.getCoordinate(rank, *axis) : 0];
        if (programs.empty() || programs.back() != program)
          programs.push_back(program);
      }
    }
  }

  /// Returns nothing if the instruction starts no collective, or one that involves none of the
  /// program's stages.
  std::optional<Start> read(const proto::Instruction &instruction, int program, bool isTimed) {
    if (!instruction.has_start())
      return std::nullopt;
    const proto::Collective &collective = instruction.start();
    const Mesh &on = isTimed ? timedMesh : mesh;
    Layout source = Layout::parse(collective.source_layout(), on);
    Layout target = Layout::parse(collective.target_layout(), on);
    std::span<const int> members = getMembers(source, target);
    if (!std::ranges::binary_search(members, program))
      return std::nullopt;
    // A bucket packs local shards, so its length differs from one class of ranks to the next.
    if (collective.kind() == proto::Collective::ALL_REDUCE)
      source.dims = target.dims = {};
    std::string identity = source.str(on) + target.str(on);
    for (int number : {int(collective.kind()), int(collective.dtype()), collective.communicator(),
                       collective.shift()})
      identity += " " + std::to_string(number);
    return Start{&instruction, std::move(identity), members};
  }

  std::string describeRank(int rank) const {
    std::string name = "rank " + std::to_string(rank);
    if (programsOfStage.size() == 1)
      return name;
    return name + " (stage " + std::to_string(mesh.getStage(rank)) + ")";
  }

private:
  std::span<const int> getMembers(const Layout &source, const Layout &target) {
    auto [entry, isNew] = membersByStages.try_emplace({source.stages, target.stages});
    if (isNew) {
      std::set<int> members;
      for (int stage = 0; stage < std::ssize(programsOfStage); ++stage)
        if (source.isOnStage(stage) || target.isOnStage(stage))
          members.insert(programsOfStage[stage].begin(), programsOfStage[stage].end());
      entry->second.assign(members.begin(), members.end());
    }
    return entry->second;
  }

  Mesh mesh, timedMesh;
  int numRanks = mesh.getNumRanks();
  std::vector<std::vector<int>> programsOfStage;
  std::map<std::pair<std::vector<int>, std::vector<int>>, std::vector<int>> membersByStages;
};

/// The starts of one program's entry, in the order of its run, without unrolling it.
class Stream {
public:
  Stream(const proto::Entry &entry, int program, StartReader &reader) {
    auto readBody = [&](const proto::Repeat &repeat) {
      std::vector<Start> &starts = lists.emplace_back();
      for (const proto::Instruction &instruction : repeat.body()) {
        if (instruction.has_repeat() || instruction.has_call())
          throw Error("the body of a Repeat or a task holds another Repeat or Call");
        if (std::optional<Start> start = reader.read(instruction, program, /*isTimed=*/true))
          starts.push_back(std::move(*start));
      }
      return std::span<const Start>(starts);
    };
    // The tasks' lists come first, so that a Call's index finds them.
    for (const proto::Repeat &task : entry.tasks())
      readBody(task);
    for (const proto::Instruction &instruction : entry.instructions()) {
      bool isTimed = instruction.start().has_micro_batch();
      if (const proto::Repeat &repeat = instruction.repeat(); instruction.has_repeat()) {
        add({readBody(repeat), repeat.first(), repeat.count()});
      } else if (const proto::Call &call = instruction.call(); instruction.has_call()) {
        if (call.task() < 0 || call.task() >= entry.tasks_size())
          throw Error("a Call runs task " + std::to_string(call.task()) + " of " +
                      std::to_string(entry.tasks_size()));
        add({lists[call.task()], call.micro_batch(), 1});
      } else if (std::optional<Start> start = reader.read(instruction, program, isTimed)) {
        add({lists.emplace_back(1, *start),
             isTimed ? instruction.start().micro_batch() : noMicroBatch, 1});
      }
    }
  }
  Stream(Stream &&) = default;

  /// Moves on to the next start, or returns false at the end.
  bool advance() {
    if (stretch == stretches.size())
      return false;
    const Stretch &now = stretches[stretch];
    start = &now.starts[position];
    microBatch = now.first + iteration;
    if (++position == now.starts.size()) {
      position = 0;
      if (++iteration == now.count) {
        iteration = 0;
        ++stretch;
      }
    }
    return true;
  }

  const Start *start = nullptr;
  int microBatch = noMicroBatch;

private:
  void add(const Stretch &next) {
    if (!next.starts.empty() && next.count > 0)
      stretches.push_back(next);
  }

  /// The lists that the stretches point into. A list keeps its storage when it moves.
  std::vector<std::vector<Start>> lists;
  std::vector<Stretch> stretches;
  size_t stretch = 0, position = 0;
  int iteration = 0;
};

/// Steps all programs through the collectives of one entry.
class ProgramDeadlockFinder : public DeadlockFinder {
public:
  ProgramDeadlockFinder(const proto::Executable &executable, const std::string &name,
                        StartReader &reader)
      : executable(executable), reader(reader) {
    for (int program = 0; program < executable.programs_size(); ++program) {
      const auto &entries = executable.programs(program).entries();
      auto entry = std::ranges::find(entries, name, &proto::Entry::name);
      withContext("entry " + quote(name) + " of " + describeParticipant(program), [&] {
        if (entry == entries.end())
          throw Error("only other ranks have it");
        streams.emplace_back(*entry, program, reader);
      });
    }
  }

private:
  std::optional<Rendezvous> advance(int program) override {
    Stream &stream = streams[program];
    if (!stream.advance())
      return std::nullopt;
    return Rendezvous{stream.start->identity, stream.microBatch, stream.start->members};
  }

  std::string describeParticipant(int program) const final {
    return reader.describeRank(executable.programs(program).ranks(0));
  }

  std::string describeRendezvous(int program) const override {
    const Stream &stream = streams[program];
    const proto::Instruction &instruction = *stream.start->instruction;
    const proto::Collective &collective = instruction.start();
    std::string text = toLower(proto::Collective::Kind_Name(collective.kind())) + " of " +
                       std::string(getName(collective.dtype())) + " from " +
                       collective.source_layout() + " to " + collective.target_layout();
    if (stream.microBatch != noMicroBatch)
      text += " in micro-batch " + std::to_string(stream.microBatch);
    if (collective.communicator() != 0)
      text += " on communicator " + std::to_string(collective.communicator());
    return instruction.location().empty() ? text : text + " (" + instruction.location() + ")";
  }

  const proto::Executable &executable;
  const StartReader &reader;
  std::vector<Stream> streams;
};

} // namespace

void proveNoDeadlock(const proto::Executable &executable) {
  StartReader reader(executable);
  std::set<std::string> proven = {"check"};
  for (const proto::Program &program : executable.programs())
    for (const proto::Entry &entry : program.entries()) {
      if (!proven.insert(entry.name()).second)
        continue;
      ProgramDeadlockFinder programs(executable, entry.name(), reader);
      if (std::optional<std::string> waits = programs.findDeadlock(executable.programs_size()))
        throw Error("entry " + quote(entry.name()) + " would deadlock:" + *waits);
    }
}

} // namespace autopar
