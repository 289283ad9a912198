#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_MICROBATCHPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// The factor of the batch dimension that time splits.
Factor &getRows(Layout &layout) {
  std::vector<Factor> &factors = layout.dims.front().factors;
  auto split = llvm::find_if(llvm::reverse(factors), [](auto &f) { return !f.axes.empty(); });
  return split == factors.rend() ? factors.front() : *split;
}

/// Time is the minor-most axis of the batch dimension: ranks split it first. But the ranks along
/// `ep` gather each micro-batch, and unequal shards of theirs would make up no layout. They then
/// all read their samples, and split each micro-batch.
Layout splitRows(ap::GlobalOp input, dist::Layouts &layouts) {
  const Layout *given = layouts.get(input);
  Layout layout = given ? *given : Layout::replicated(input.getType().getShape());
  Axes minor = dist::getTimeAxes(layouts.getMesh()),
       experts = dist::getExpertAxes(layouts.getMesh());
  Factor &rows = getRows(layout);
  if (!divideEvenly(rows.axes, rows.size) && !experts.empty() &&
      std::erase(rows.axes, experts.front()) > 0)
    minor.push_back(experts.front());
  layouts.set(input, layout.canonical());
  llvm::append_range(rows.axes, minor);
  return layout.canonical();
}

LogicalResult splitOverTime(ModuleOp module, int64_t count) {
  Mesh ranks = dist::Layouts(module).getMesh();
  if (ranks.findAxis(AxisRole::Time))
    return emitError(module.getLoc(), "the program is already split into micro-batches");
  DenseSet<StringRef> inputs;
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
    if (global.getKind() == ap::GlobalKind::Input && global.getType().getRank() > 0 &&
        global.getType().getDimSize(0) > 1)
      inputs.insert(global.getSymName());
  if (inputs.empty()) {
    emitWarning(module.getLoc()) << "micro_batches=" << count
                                 << " has no effect: no input has more than one row";
    return success();
  }

  dist::setMesh(module, ranks.withTime(count));
  dist::Layouts layouts(module);
  DenseMap<StringRef, Layout> splits;
  for (ap::GlobalOp input : module.getOps<ap::GlobalOp>())
    if (inputs.contains(input.getSymName()))
      splits[input.getSymName()] = splitRows(input, layouts);
  module.walk([&](ap::ReadOp read) {
    if (!inputs.contains(read.getGlobal()))
      return;
    auto builder = TensorBuilder::after(read);
    Value rows = layouts.constrain({builder, read}, splits.at(read.getGlobal()));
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
