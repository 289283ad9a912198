#include "Collectives.h"
#include "autopar/Executable/Walk.h"
#include "autopar/Planner/Mapper.h"

namespace autopar {

using Pattern = Collectives::Pattern;

static void addSends(const Pattern &pattern, double bytes, int rank, const Collectives &collectives,
                     std::map<int, double> &sent) {
  const Mesh &mesh = collectives.getMesh();
  std::vector<int> group = collectives.getGroup(pattern, rank);
  auto size = static_cast<double>(group.size());
  auto getNext = [&](int distance) {
    return group[(llvm::find(group, rank) - group.begin() + distance) % group.size()];
  };
  if (pattern.shift != 0) {
    sent[getNext(pattern.shift)] += bytes;
    return;
  }
  if (pattern.kind == StepKind::AllReduce || pattern.kind == StepKind::AllGather ||
      pattern.kind == StepKind::ReduceScatter) {
    if (int next = getNext(1); next != rank)
      sent[next] += (pattern.kind == StepKind::AllReduce ? 2 : 1) * bytes * (size - 1) / size;
    return;
  }
  auto sends = [&](int member) {
    return llvm::is_contained(pattern.senders, mesh.getStage(member));
  };
  for (int peer : group)
    if (pattern.senders.empty() ? peer != rank : sends(rank) && !sends(peer))
      sent[peer] += pattern.senders.empty() ? bytes / size : bytes;
}

Traffic findTraffic(const proto::Executable &executable) {
  Collectives collectives(executable);
  Traffic traffic(collectives.getMesh().getNumRanks());
  for (const proto::Program &program : executable.programs()) {
    llvm::MapVector<const Pattern *, double> totals;
    // A follower counts as if it ran in every step.
    const proto::Entry *step = findStep(program);
    for (const proto::Entry &entry : program.entries())
      if (&entry == step || (entry.name() != "evaluate" && entry.name() != "round"))
        forEachInstruction(entry, [&](const proto::Instruction &instruction, int64_t times) {
          if (instruction.has_start())
            totals[&collectives.find(instruction.start())] +=
                static_cast<double>(times) * Collectives::getBytes(instruction.start());
        });
    for (int rank : program.ranks())
      for (auto [pattern, bytes] : totals)
        addSends(*pattern, bytes, rank, collectives, traffic[rank]);
  }
  return traffic;
}

} // namespace autopar
