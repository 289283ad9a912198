#include "Shape.h"
#include "autopar/Dialect/Sweep.h"
#include "autopar/Pipeline/Actions.h"
#include "autopar/Pipeline/Simulator.h"

namespace autopar {

#define GEN_PASS_DEF_SCHEDULEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// The op's mean FLOPs on one rank in one micro-batch.
double getLocalFlops(Operation *op, dist::Layouts &layouts) {
  double flops = ap::getFlops(op);
  Axes split;
  for (const Layout &layout : flops > 0 ? layouts.getSharding(op).value_or(Sharding()) : Sharding())
    split = unite(split, layout.getSplitAxes()).value_or(split);
  return flops / static_cast<double>(getGroupSize(split));
}

/// Returns the simulated run of the loop, which is empty if it has no tasks.
FailureOr<Simulation> schedule(dist::LoopOp loop, const PipelineShape &shape,
                               dist::Layouts &layouts) {
  auto entry = cast<ap::EntryOp>(loop->getParentOp());
  std::vector<ChunkCost> costs(shape.getNumChunks(), {0, 0, 0});
  std::vector<double> speeds = getChunkSpeeds(layouts.getMesh(), shape);
  std::optional<TaskKind> last;
  for (Operation *op : dist::getLeafOps(*loop.getBody())) {
    std::optional<Task> task = dist::getTask(op);
    if (!task)
      continue;
    if (task->chunk >= shape.getNumChunks() ||
        (task->kind == TaskKind::Weights && !shape.hasWeightsTasks()))
      return op->emitOpError("is in a task that the strategy's schedule does not have");
    ChunkCost &cost = costs[task->chunk];
    *std::array{&cost.forward, &cost.backward, &cost.weights}[static_cast<size_t>(task->kind)] +=
        getLocalFlops(op, layouts) / speeds[task->chunk];
    last = std::max(last.value_or(task->kind), task->kind);
  }
  if (!last)
    return Simulation();

  std::vector<Link> links;
  // The links' numbers run through the entry.
  int firstLink = 0;
  for (dist::ExchangeOp op : dist::getLinks(entry)) {
    if (loop->isAncestor(op))
      links.push_back({dist::getTask(dist::getProducer(op.getInput())).value_or(Task()),
                       dist::getTask(op).value_or(Task())});
    else if (links.empty())
      ++firstLink;
  }
  auto microBatches = static_cast<int>(getGroupSize(dist::getTimeAxes(layouts.getMesh())));
  Schedule tables = last == TaskKind::Forward ? makeForwardSchedule(shape, microBatches)
                                              : makeSchedule(shape, microBatches, costs);
  Builder builder(entry.getContext());
  SmallVector<Attribute> lists;
  for (std::vector<Action> &actions : planActions(tables, costs, links)) {
    for (Action &action : actions)
      action.link += action.kind == Action::Kind::Run ? 0 : firstLink;
    lists.push_back(dist::ScheduleAttr::get(entry.getContext(), {printActions(actions), actions}));
  }
  entry->setAttr(dist::getScheduleName(loop), builder.getArrayAttr(lists));
  return simulate(tables, costs);
}

LogicalResult schedule(ap::EntryOp entry, const PipelineShape &shape, dist::Layouts &layouts) {
  double time = 0, idle = 0;
  for (dist::LoopOp loop : entry.getOps<dist::LoopOp>()) {
    std::optional<Simulation> run = schedule(loop, shape, layouts);
    if (!run)
      return failure();
    time += run->totalTime;
    idle += run->totalTime * run->bubbleFraction;
  }
  if (entry->hasAttr(dist::scheduleName))
    entry->setAttr(dist::bubbleName,
                   Builder(entry.getContext()).getF64FloatAttr(time > 0 ? idle / time : 0));
  return success();
}

struct SchedulePass : impl::SchedulePassBase<SchedulePass> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    if (!strategy.has_pipeline())
      return success();
    PipelineShape shape = getPipelineShape(module, strategy);
    dist::Layouts layouts(module);
    return success(llvm::all_of(module.getOps<ap::EntryOp>(), [&](ap::EntryOp entry) {
      return succeeded(schedule(entry, shape, layouts));
    }));
  }
};

} // namespace
} // namespace autopar
