#include "Report.h"

#include "../Memory/Timeline.h"
#include "autopar/Core/Shard.h"
#include "autopar/Dialect/Location.h"

namespace autopar {

using llvm::json::Array;
using llvm::json::Object;

/// Products and attention, the latter counted as if nothing were masked.
static double
countFlops(const google::protobuf::RepeatedPtrField<proto::Instruction> &instructions) {
  double flops = 0;
  auto multiply = [](const auto &sizes) {
    return std::accumulate(sizes.begin(), sizes.end(), 2.0, [](double total, int64_t size) {
      return total * static_cast<double>(size);
    });
  };
  for (const proto::Instruction &instruction : instructions) {
    if (instruction.has_repeat()) {
      flops += instruction.repeat().count() * countFlops(instruction.repeat().body());
    } else if (instruction.has_product()) {
      const proto::Product &p = instruction.product();
      flops += multiply(std::array{p.m(), p.n(), p.k(), llvm::product_of(p.batch())});
    } else if (instruction.has_attention()) {
      const proto::Attention &a = instruction.attention();
      int64_t widths = a.has_output_gradient() ? 3 * a.key_width() + 2 * a.value_width()
                                               : a.key_width() + a.value_width();
      flops += multiply(std::array{a.batch(), a.heads(), a.queries(), a.keys(), widths});
    }
  }
  return flops;
}

/// A packed bucket is one collective, described by its last member.
static Object describeCollective(dist::RedistributionOp op, ArrayRef<Operation *> members,
                                 dist::Layouts &layouts, double count) {
  Array axes;
  for (const Axis &axis : layouts.getAxes(op))
    if (llvm::json::Value name = layouts.getMesh().getName(axis.index);
        !llvm::is_contained(axes, name))
      axes.push_back(name);
  int64_t bytes = 0;
  for (Operation *member : members)
    bytes += std::max(bytesOf(member->getOperand(0)), bytesOf(member->getResult(0)));
  std::string reason = op.getReason().value_or("").str();
  if (members.size() > 1)
    reason = "a bucket of " + std::to_string(members.size()) + ", the last because " + reason;
  // An exchange is an all-to-all whose pieces differ in size.
  StepKind kind = op.getStepKind() == StepKind::Exchange ? StepKind::AllToAll : op.getStepKind();
  auto text = [](StringRef value) { return llvm::json::fixUTF8(value); };
  return Object{{"kind", std::string(getName(kind))},
                {"axes", std::move(axes)},
                {"bytes", bytes},
                {"count", count},
                {"communicator", dist::getNumber(op, dist::communicatorName).value_or(0)},
                {"phase", getName(getPhase(op.getLoc()))},
                {"module", text(getModulePath(op.getLoc()))},
                {"source", text(getSourceLine(op.getLoc()))},
                {"reason", text(reason)}};
}

/// Those of a block that runs `count` times a step, and of the entries that follow it.
static void listCollectives(Block &block, double count, dist::Layouts &layouts, Array &list) {
  for (Operation &op : block) {
    if (auto loop = dyn_cast<dist::RepeatOp>(op))
      listCollectives(*loop.getBody(), count * static_cast<double>(loop.getCount()), layouts, list);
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
                     int64_t activationBytes) {
  dist::Layouts layouts(program);
  int64_t parameters = 0, gradients = 0, optimizer = 0;
  auto states = llvm::make_filter_range(program.getOps<ap::GlobalOp>(),
                                        [](ap::GlobalOp global) { return global.isState(); });
  for (auto [global, buffer] : llvm::zip_equal(states, message.state())) {
    ap::GlobalKind kind = global.getKind();
    if (kind == ap::GlobalKind::Parameter || kind == ap::GlobalKind::Frozen)
      parameters += buffer.bytes();
    if (global.getTrained())
      gradients += llvm::product_of(getLocalShape(*layouts.get(global, dist::gradientLayoutName),
                                                  layouts.getMesh(), message.ranks(0))) *
                   getByteWidth(getAccumulatorType(global.getType().getElementType()));
    optimizer += kind == ap::GlobalKind::Optimizer ? buffer.bytes() : 0;
  }
  auto entry = llvm::find_if(message.entries(), [&](const proto::Entry &candidate) {
    return candidate.name() == step.getLabel();
  });
  Array collectives;
  listCollectives(*step.getBody(), 1, layouts, collectives);
  return Object{{"ranks", Array(program.getRanks())},
                {"flops", countFlops(entry->instructions())},
                {"peak_bytes", message.state_bytes() + message.scratch_bytes() +
                                   message.workspace_bytes() + std::ssize(message.constants())},
                {"parameter_bytes", parameters},
                {"gradient_bytes", gradients},
                {"optimizer_bytes", optimizer},
                {"activation_bytes", activationBytes},
                {"collectives", std::move(collectives)}};
}

} // namespace autopar
