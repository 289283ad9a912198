#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_MICROBATCHPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// Time is the minor-most axis of the rows: ranks split them first.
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

  module->setAttr(dist::meshName,
                  StringAttr::get(module.getContext(), ranks.withTime(count).str()));
  dist::Layouts layouts(module);
  Axis time = dist::getTimeAxes(layouts.getMesh()).front();
  module.walk([&](ap::ReadOp read) {
    ap::GlobalOp input = inputs.lookup(read.getGlobal());
    if (!input)
      return;
    if (!layouts.get(input))
      layouts.set(input, Layout::whole(shapeOf(read)));
    TensorBuilder builder(read.getLoc(), read.getContext());
    builder.setInsertionPointAfter(read);
    Value rows = layouts.constrain({builder, read}, splitRows(*layouts.get(input), time));
    read.getResult().replaceAllUsesExcept(rows, rows.getDefiningOp());
  });
  return success();
}

struct MicroBatch : impl::MicroBatchPassBase<MicroBatch> {
  void runOnOperation() override {
    if (failed(applyStrategy(
            getOperation(), [](auto &strategy) { return strategy.micro_batches() > 1; },
            [&](auto &strategy) {
              return splitOverTime(getOperation(), strategy.micro_batches());
            })))
      signalPassFailure();
  }
};

} // namespace
} // namespace autopar
