#include "Placement.h"
#include "Shape.h"
#include "autopar/Dialect/Location.h"

namespace autopar {

#define GEN_PASS_DEF_PLACEPASS
#include "autopar/Passes/Passes.h.inc"

bool passesTerms(Operation *op, dist::Layouts &layouts) {
  if (op->getNumResults() != 1 || op->getNumOperands() == 0 ||
      !elementOf(op->getResult(0)).isFloat() ||
      layouts.getTaken(op->getOpOperand(0))->reduction != Reduction::Sum ||
      layouts.getGiven(op->getResult(0))->reduction != Reduction::Sum)
    return false;
  if (isa<ap::AddOp, dist::RedistributionOp>(op))
    return true;
  auto shardable = dyn_cast<ShardableOp>(op);
  return shardable && op->getNumOperands() == 1 &&
         sizeOf(op->getResult(0)) <= sizeOf(op->getOperand(0)) &&
         !shardable.getShardingRule().getLinearSets().empty();
}

void setStages(Operation *op, const std::vector<int> &stages, dist::Layouts &layouts) {
  Sharding sharding = layouts.getSharding(op).value_or(Sharding());
  for (Layout &layout : sharding)
    layout.stages = stages;
  layouts.setSharding(op, sharding);
}

Value createTransfer(TensorBuilder &builder, Value value, const std::vector<int> &from,
                     const std::vector<int> &to, dist::Layouts &layouts) {
  Layout source = *layouts.getGiven(value), target = source;
  source.stages = from;
  target.stages = to;
  std::string origin = value.getDefiningOp()->getName().getStringRef().str();
  return dist::createStep(builder, StepKind::Exchange, value, layouts.getAttr(source, target),
                          "another stage needs the result of " + origin);
}

namespace {

LogicalResult place(ModuleOp module, const proto::Strategy &strategy) {
  PipelineShape shape = getPipelineShape(module, strategy);
  if (shape.stages == 1)
    return success();
  if (failed(requireResharded(module)) || failed(requireOutlined(module)) ||
      failed(requireNoStages(module)))
    return failure();
  SymbolTable symbols(module);
  dist::Layouts layouts(module);
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
    placeChunks(entry, shape, symbols, layouts);
  placeRest(module, symbols, layouts);
  return success();
}

struct Place : impl::PlacePassBase<Place> {
  void runOnOperation() override {
    if (failed(applyStrategy(getOperation(), std::mem_fn(&proto::Strategy::has_pipeline),
                             [&](auto &strategy) { return place(getOperation(), strategy); })))
      signalPassFailure();
  }
};

} // namespace
} // namespace autopar
