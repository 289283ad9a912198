#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_MICROBATCHPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// Time is the minor-most axis of the batch dimension: ranks split it first.
Layout splitRows(Layout layout, const Axis &time) {
  std::vector<Factor> &factors = layout.dims.front().factors;
  auto split = llvm::find_if(llvm::reverse(factors), [](auto &f) { return !f.axes.empty(); });
  (split == factors.rend() ? factors.front() : *split).axes.push_back(time);
  return layout.canonical();
}

LogicalResult splitOverTime(ModuleOp module, int64_t count) {
  Mesh ranks = dist::Layouts(module).getMesh();
  if (ranks.findAxis(AxisRole::Time))
    return emitError(module.getLoc(), "the program is already split into micro-batches");
  DenseMap<StringRef, ap::GlobalOp> inputs;
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
    if (global.getKind() == ap::GlobalKind::Input && global.getType().getRank() > 0 &&
        global.getType().getDimSize(0) > 1)
      inputs[global.getSymName()] = global;
  if (inputs.empty()) {
    emitWarning(module.getLoc()) << "micro_batches=" << count
                                 << " has no effect: no input has more than one row";
    return success();
  }

  dist::setMesh(module, ranks.withTime(count));
  dist::Layouts layouts(module);
  Axis time = dist::getTimeAxes(layouts.getMesh()).front();
  module.walk([&](ap::ReadOp read) {
    ap::GlobalOp input = inputs.lookup(read.getGlobal());
    if (!input)
      return;
    if (!layouts.get(input))
      layouts.set(input, Layout::replicated(shapeOf(read)));
    auto builder = TensorBuilder::after(read);
    Value rows = layouts.constrain({builder, read}, splitRows(*layouts.get(input), time));
    read.getResult().replaceAllUsesExcept(rows, rows.getDefiningOp());
  });
  return success();
}

struct MicroBatch : impl::MicroBatchPassBase<MicroBatch> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    return strategy.micro_batches() > 1 ? splitOverTime(module, strategy.micro_batches())
                                        : success();
  }
};

} // namespace
} // namespace autopar
