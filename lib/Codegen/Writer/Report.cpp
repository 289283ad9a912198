#include "Report.h"

#include "autopar/Dialect/Location.h"

namespace autopar {

using llvm::json::Array;
using llvm::json::Object;

/// Products and attention, the latter counted as if nothing were masked.
static double countFlops(const proto::Entry &entry) {
  double flops = 0;
  auto multiply = [](const auto &sizes) {
    return std::accumulate(sizes.begin(), sizes.end(), 2.0, [](double total, int64_t size) {
      return total * static_cast<double>(size);
    });
  };
  for (const proto::Instruction &instruction : entry.instructions()) {
    if (instruction.has_product()) {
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

static Array listCollectives(ap::EntryOp entry) {
  dist::Layouts layouts(entry);
  const Mesh &mesh = layouts.getMesh();
  Array collectives;
  for (dist::RedistributionOp op : entry.getOps<dist::RedistributionOp>()) {
    Step step{op.getStepKind(), *layouts.getTaken(op->getOpOperand(0)),
              *layouts.getGiven(op->getResult(0))};
    Array axes;
    for (const Axis &axis : getStepAxes(step, mesh).value_or(Axes()))
      if (!llvm::is_contained(axes, llvm::json::Value(mesh.getName(axis.index))))
        axes.push_back(mesh.getName(axis.index));
    // An exchange is an all-to-all whose pieces differ in size.
    StepKind kind = step.kind == StepKind::Exchange ? StepKind::AllToAll : step.kind;
    auto text = [](StringRef value) { return llvm::json::fixUTF8(value); };
    collectives.push_back(
        Object{{"kind", std::string(getName(kind))},
               {"axes", std::move(axes)},
               {"bytes", std::max(bytesOf(op->getOperand(0)), bytesOf(op->getResult(0)))},
               {"count", 1},
               {"phase", getName(getPhase(op.getLoc()))},
               {"module", text(getModulePath(op.getLoc()))},
               {"source", text(getSourceLine(op.getLoc()))},
               {"reason", text(op.getReason().value_or(""))}});
  }
  return collectives;
}

Object reportProgram(dist::ProgramOp program, ap::EntryOp step, const proto::Program &message,
                     int64_t activationBytes) {
  int64_t parameters = 0, gradients = 0, optimizer = 0;
  auto states = llvm::make_filter_range(program.getOps<ap::GlobalOp>(),
                                        [](ap::GlobalOp global) { return global.isState(); });
  for (auto [global, buffer] : llvm::zip_equal(states, message.state())) {
    ap::GlobalKind kind = global.getKind();
    if (kind == ap::GlobalKind::Parameter || kind == ap::GlobalKind::Frozen)
      parameters += buffer.bytes();
    gradients += global.getTrained() ? buffer.bytes() : 0;
    optimizer += kind == ap::GlobalKind::Optimizer ? buffer.bytes() : 0;
  }
  auto entry = llvm::find_if(message.entries(), [&](const proto::Entry &candidate) {
    return candidate.name() == step.getLabel();
  });
  return Object{{"ranks", Array(program.getRanks())},
                {"flops", countFlops(*entry)},
                {"peak_bytes", message.state_bytes() + message.scratch_bytes() +
                                   message.workspace_bytes() + std::ssize(message.constants())},
                {"parameter_bytes", parameters},
                {"gradient_bytes", gradients},
                {"optimizer_bytes", optimizer},
                {"activation_bytes", activationBytes},
                {"collectives", listCollectives(step)}};
}

} // namespace autopar
