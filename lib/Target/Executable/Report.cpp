#include "Report.h"

#include "Analysis/Timeline.h"
#include "autopar/Core/Executable.h"
#include "autopar/Dialect/Location.h"
#include "autopar/Sharding/Shard.h"

namespace autopar {

using llvm::json::Array;
using llvm::json::Object;

static double countFlops(Block &block) {
  double flops = 0;
  for (Operation &op : block) {
    auto loop = dyn_cast<dist::RepeatOp>(op);
    flops += loop ? static_cast<double>(loop.getCount()) * countFlops(*loop.getBody())
                  : ap::getFlops(&op);
  }
  return flops;
}

static Object describe(Operation *op, StringRef kind, const Axes &along, int64_t bytes,
                       StringRef reason, const Mesh &mesh, double count) {
  Array axes;
  for (const Axis &axis : along)
    if (llvm::json::Value name = mesh.getName(axis.index); !llvm::is_contained(axes, name))
      axes.push_back(name);
  auto text = [](StringRef value) { return llvm::json::fixUTF8(value); };
  return Object{{"kind", kind.str()},
                {"axes", std::move(axes)},
                {"bytes", bytes},
                {"count", count},
                {"communicator", dist::getNumber(op, dist::communicatorName).value_or(0)},
                {"phase", getName(getPhase(op->getLoc()))},
                {"module", text(getModulePath(op->getLoc()))},
                {"source", text(getSourceLine(op->getLoc()))},
                {"reason", text(reason)}};
}

/// A packed bucket is one collective, described by its last member.
static Object describeCollective(dist::RedistributionOp op, ArrayRef<Operation *> members,
                                 dist::Layouts &layouts, double count) {
  int64_t bytes = 0;
  for (Operation *member : members)
    bytes += std::max(bytesOf(member->getOperand(0)), bytesOf(member->getResult(0)));
  std::string reason = op.getReason().value_or("").str();
  if (members.size() > 1)
    reason = "a bucket of " + std::to_string(members.size()) + ", the last because " + reason;

  // Within a stage, an exchange is an all-to-all whose pieces differ in size.
  const Mesh &mesh = layouts.getMesh();
  Step step = layouts.getStep(op);
  StringRef kind = getName(step.kind == StepKind::Exchange ? StepKind::AllToAll : step.kind);
  auto rank = static_cast<int>(op->getParentOfType<dist::ProgramOp>().getRanks().front());
  if (step.source.stages != step.target.stages)
    kind = step.source.isOnStage(mesh.getStage(rank)) ? "send" : "recv";
  Object object = describe(op, kind, layouts.getAxes(op), bytes, reason, mesh, count);
  object["from"] = step.source.str(mesh);
  object["to"] = step.target.str(mesh);
  return object;
}

/// A link between two chunks of one stage is a copy, and is left out.
static void listLink(Operation *op, dist::ShardingAttr ends, StringRef kind, Value value,
                     double count, const Mesh &mesh, Array &list) {
  if (ends.getOperands() != ends.getResults())
    list.push_back(describe(op, kind, dist::getPipelineAxes(mesh), bytesOf(value),
                            "a chunk on another stage needs " + ends.getResults().front().str(),
                            mesh, count));
}

/// Those of a block that runs `count` times a step, and of the entries that follow it.
static void listCollectives(Block &block, double count, dist::Layouts &layouts, Array &list) {
  for (Operation &op : block) {
    if (auto loop = dyn_cast<dist::RepeatOp>(op))
      listCollectives(*loop.getBody(), count * static_cast<double>(loop.getCount()), layouts, list);
    if (auto send = dyn_cast<dist::SendOp>(op))
      listLink(send, send.getSharding(), "send", send.getInput(), count, layouts.getMesh(), list);
    if (auto receive = dyn_cast<dist::ReceiveOp>(op))
      listLink(receive, receive.getSharding(), "recv", receive, count, layouts.getMesh(), list);
    if (auto step = dyn_cast<dist::RedistributionOp>(op)) {
      SmallVector<Operation *> members =
          isPacked(&op) ? getBucket(&op) : SmallVector<Operation *>{&op};
      if (members.back() == &op)
        list.push_back(describeCollective(step, members, layouts, count));
    }
  }
  for (ap::ThenOp then : block.getOps<ap::ThenOp>())
    if (then.getShare() > 0)
      listCollectives(
          *ap::findEntry(then->getParentOfType<dist::ProgramOp>(), then.getLabel()).getBody(),
          count * then.getShare(), layouts, list);
}

Object reportProgram(dist::ProgramOp program, ap::EntryOp step, const proto::Program &message,
                     int64_t activationBytes, bool explains) {
  dist::Layouts layouts(program);
  int64_t parameters = 0, gradients = 0, optimizer = 0;
  auto states = llvm::make_filter_range(program.getOps<ap::GlobalOp>(),
                                        [](ap::GlobalOp global) { return global.isState(); });
  for (auto [global, buffer] : llvm::zip_equal(states, message.state())) {
    if (global.isWeight())
      parameters += buffer.bytes();
    if (global.getTrained())
      gradients += getShard(*layouts.get(global, dist::gradientLayoutName), layouts.getMesh(),
                            message.ranks(0))
                       .getNumElements() *
                   getByteWidth(getAccumulatorType(global.getType().getElementType()));
    optimizer += global.getKind() == ap::GlobalKind::Optimizer ? buffer.bytes() : 0;
  }
  Array collectives;
  listCollectives(*step.getBody(), 1, layouts, collectives);
  for (llvm::json::Value &collective : collectives)
    for (StringRef key : {"from", "to"})
      if (!explains)
        collective.getAsObject()->erase(key);
  return Object{{"ranks", Array(program.getRanks())},
                {"stage", layouts.getMesh().getStage(message.ranks(0))},
                {"flops", countFlops(*step.getBody())},
                {"peak_bytes", getPeakBytes(message)},
                {"parameter_bytes", parameters},
                {"gradient_bytes", gradients},
                {"optimizer_bytes", optimizer},
                {"activation_bytes", activationBytes},
                {"collectives", std::move(collectives)}};
}

Object reportUsage(ArrayRef<Usage> usage) {
  constexpr size_t mostTimes = 240;
  std::array<Array, std::tuple_size_v<Usage>> series;
  // Each stretch is shown by its fullest time, so that the peak stays.
  for (size_t stretch = llvm::divideCeil(usage.size(), mostTimes); !usage.empty();
       usage = usage.drop_front(std::min(stretch, usage.size()))) {
    const Usage &most = *llvm::max_element(usage.take_front(stretch), [](auto &a, auto &b) {
      return llvm::sum_of(a) < llvm::sum_of(b);
    });
    for (auto [list, bytes] : llvm::zip_equal(series, most))
      list.push_back(bytes);
  }
  auto take = [&](Use use) { return std::move(series[static_cast<size_t>(use)]); };
  return Object{{"forward", take(Use::Forward)},
                {"backward", take(Use::Backward)},
                {"update", take(Use::Update)},
                {"weight_copies", take(Use::WeightCopies)}};
}

} // namespace autopar
