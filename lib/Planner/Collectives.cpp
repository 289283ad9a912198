#include "Collectives.h"

#include "autopar/Executable/LoadedExecutable.h"

namespace autopar {

Collectives::Collectives(const proto::Executable &executable)
    : mesh(Mesh::parse(executable.mesh())),
      timed(mesh.withTime(std::max(executable.micro_batches(), 1))) {}

const Collectives::Pattern &Collectives::find(const proto::Collective &collective) {
  auto [entry, isNew] =
      patterns.try_emplace({collective.kind(), collective.shift(), collective.source_layout(),
                            collective.target_layout()});
  Pattern &pattern = entry->second;
  if (!isNew)
    return pattern;
  // In the order of Collective.Kind, from 1.
  static constexpr std::array kinds{StepKind::AllReduce,     StepKind::AllGather,
                                    StepKind::ReduceScatter, StepKind::AllToAll,
                                    StepKind::Permute,       StepKind::Exchange};
  Step step = {kinds.at(collective.kind() - 1), Layout::parse(collective.source_layout(), timed),
               Layout::parse(collective.target_layout(), timed)};
  pattern = {step.kind, getStepAxes(step, timed).value_or(Axes())};
  pattern.shift = collective.shift();
  std::optional<Axis> pipeline = timed.findAxis(AxisRole::Pipeline);
  bool transfers = step.source.stages != step.target.stages;
  if (!pipeline || (!transfers && !overlap(pattern.axes, {{*pipeline}})))
    return pattern;
  for (int stage = 0; stage < pipeline->size; ++stage) {
    if (step.source.isOnStage(stage) || step.target.isOnStage(stage))
      pattern.stages.push_back(stage);
    if (transfers && step.source.isOnStage(stage))
      pattern.senders.push_back(stage);
  }
  if (transfers)
    pattern.axes = {*pipeline};
  return pattern;
}

std::vector<int> Collectives::getGroup(const Pattern &pattern, int rank) const {
  std::vector<int> group = timed.getGroup(rank, pattern.axes);
  std::erase_if(group, [&](int member) {
    return member >= mesh.getNumRanks() ||
           (!pattern.stages.empty() && !llvm::is_contained(pattern.stages, mesh.getStage(member)));
  });
  return group;
}

const proto::Entry *findStep(const proto::Program &program) {
  const proto::Entry *train = findEntry(program, "train");
  return train != nullptr ? train : findEntry(program, "evaluate");
}

} // namespace autopar
