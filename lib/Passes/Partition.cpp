#include "autopar/Core/Shard.h"
#include "autopar/Passes/Passes.h"
#include "mlir/IR/IRMapping.h"

#include <cmath>
#include <set>

namespace autopar {

#define GEN_PASS_DEF_PARTITIONPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// Checks that every value is taken in the layout it is given in, and collects the split factors.
FailureOr<std::set<Factor>> verifyResharded(ModuleOp module, dist::Layouts &layouts) {
  const Mesh &mesh = layouts.getMesh();
  std::set<Factor> factors;
  auto collect = [&](Operation *op, const Layout &layout) -> LogicalResult {
    if (!layout.stages.empty())
      return op->emitOpError("has pipeline stages, which this version does not support");
    for (const DimLayout &dim : layout.dims)
      for (const Factor &factor : dim.factors)
        if (!factor.axes.empty())
          factors.insert(factor);
    return success();
  };

  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>()) {
    if (!layouts.get(global))
      return global.emitOpError("has no layout; run --ap-complete first");
    if (failed(collect(global, *layouts.get(global))))
      return failure();
  }
  SymbolTable symbols(module);
  for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
    for (Operation &op : *entry.getBody()) {
      std::optional<Sharding> sharding = layouts.getSharding(&op);
      if (!sharding || isa<dist::ConstrainOp>(op))
        return op.emitOpError("is not resharded; run --ap-complete and --ap-reshard first");
      for (auto [operand, taken] : llvm::zip(op.getOperands(), *sharding))
        if (const Layout &given = *layouts.getGiven(operand); given != taken)
          return op.emitOpError() << "takes " << taken.str(mesh) << ", but is given "
                                  << given.str(mesh) << "; run --ap-reshard first";
      if (ap::GlobalOp global = ap::getAccessedGlobal(symbols, &op);
          global && *layouts.get(global) != sharding->front())
        return op.emitOpError() << "has the layout " << sharding->front().str(mesh)
                                << ", but its global has " << layouts.get(global)->str(mesh);
      for (const Layout &layout : ArrayRef(*sharding).drop_front(op.getNumOperands()))
        if (failed(collect(&op, layout)))
          return failure();
    }
  return factors;
}

/// The ranks that hold equally much of every factor, ordered by their first rank.
SmallVector<SmallVector<int64_t>> getClasses(const std::set<Factor> &factors, const Mesh &mesh) {
  SmallVector<SmallVector<int64_t>> classes;
  std::map<Shape, size_t> numbers;
  for (int rank = 0; rank < mesh.getNumRanks(); ++rank) {
    Shape sizes;
    for (const Factor &factor : factors)
      sizes.push_back(getRange(factor, mesh, rank).size());
    auto [entry, isNew] = numbers.try_emplace(sizes, classes.size());
    if (isNew)
      classes.emplace_back();
    classes[entry->second].push_back(rank);
  }
  return classes;
}

/// An op on an empty shard computes nothing: its results are empty, or reductions of nothing.
std::optional<Tensors> localizeEmpty(const Localizer &local) {
  auto results = llvm::seq(local.op->getNumResults());
  bool hasNoWork =
      llvm::any_of(local.operands, [](Value operand) { return sizeOf(operand) == 0; }) ||
      llvm::any_of(results,
                   [&](unsigned n) { return local.getResultType(n).getNumElements() == 0; });
  if (!hasNoWork)
    return std::nullopt;
  Tensors constants;
  for (unsigned number : results) {
    Reduction reduction = local.getResultLayout(number).reduction;
    double identity = reduction == Reduction::Sum   ? 0
                      : reduction == Reduction::Max ? -INFINITY
                                                    : INFINITY;
    constants.push_back(Tensor::splat(local.builder, local.getResultType(number), identity));
  }
  return constants;
}

Tensors localize(Localizer &local) {
  auto step = dyn_cast<dist::RedistributionOp>(local.op);
  if (step && dist::communicates(step.getStepKind()))
    return local.clone();
  if (std::optional<Tensors> constants = localizeEmpty(local))
    return *constants;
  if (step)
    return {dist::localizeStep(step.getStepKind(), local)};
  return cast<ShardableOp>(local.op).localize(local);
}

void buildProgram(ModuleOp module, ArrayRef<Operation *> serial, ArrayRef<int64_t> ranks,
                  dist::Layouts &layouts) {
  const Mesh &mesh = layouts.getMesh();
  auto builder = TensorBuilder::atBlockEnd(module.getLoc(), module.getBody());
  auto program = dist::ProgramOp::create(builder, ranks);
  program.getRegion().emplaceBlock();
  for (Operation *member : serial) {
    builder.setInsertionPointToEnd(program.getBody());
    Operation *copy = builder.cloneWithoutRegions(*member);
    if (auto global = dyn_cast<ap::GlobalOp>(copy)) {
      Shape shape = getLocalShape(*layouts.get(global), mesh, static_cast<int>(ranks.front()));
      global.setType(global.getType().clone(shape));
      continue;
    }
    builder.createBlock(&copy->getRegion(0));
    IRMapping values;
    for (Operation &op : *cast<ap::EntryOp>(member).getBody()) {
      builder.setLoc(op.getLoc());
      Sharding sharding = layouts.getSharding(&op).value_or(Sharding());
      Localizer local{builder, mesh, ranks, &op, sharding};
      for (Value operand : op.getOperands())
        local.operands.emplace_back(builder, values.lookup(operand));
      for (auto [result, shard] : llvm::zip_equal(op.getResults(), localize(local)))
        values.map(result, Value(shard));
    }
  }
}

struct Partition : impl::PartitionPassBase<Partition> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    dist::Layouts layouts(module);
    if (failed(requirePrimitives(module)))
      return signalPassFailure();
    std::optional<std::set<Factor>> factors = verifyResharded(module, layouts);
    if (!factors)
      return signalPassFailure();

    auto serial = llvm::filter_to_vector(llvm::make_pointer_range(*module.getBody()),
                                         llvm::IsaPred<ap::GlobalOp, ap::EntryOp>);
    for (ArrayRef<int64_t> ranks : getClasses(*factors, layouts.getMesh()))
      buildProgram(module, serial, ranks, layouts);
    for (Operation *op : serial)
      op->erase();
    simplify(module);
  }
};

} // namespace
} // namespace autopar
