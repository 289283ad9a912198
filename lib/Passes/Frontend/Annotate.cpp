#include "autopar/Passes/Passes.h"
#include "autopar/Strategy/Shares.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Strategy/StrategyFile.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"
#include "llvm/ADT/MapVector.h"

namespace autopar {

#define GEN_PASS_DEF_ANNOTATEPASS
#include "autopar/Passes/Passes.h.inc"

using ap::GlobalKind;
using ap::GlobalOp;

namespace {

/// The axes that split each dimension.
using DimAxes = std::vector<Axes>;

void applyPatterns(ModuleOp module, const proto::Strategy &strategy, const Mesh &mesh) {
  std::vector<std::string> allNames;
  for (GlobalOp global : module.getOps<GlobalOp>())
    llvm::append_range(allNames, global.getUserNames());

  DenseMap<GlobalOp, std::pair<std::string, DimAxes>> claims;
  // Sorted, so that the same strategy always gives the same error.
  std::map<std::string, std::string> patterns(strategy.layouts().begin(), strategy.layouts().end());
  for (const auto &[pattern, entry] : patterns) {
    DimAxes dims = dist::parseDimAxes(entry, mesh);
    bool matched = false;
    for (GlobalOp global : module.getOps<GlobalOp>()) {
      std::vector<std::string> names = global.getUserNames();
      auto name = llvm::find_if(
          names, [&](const std::string &candidate) { return matchesPattern(pattern, candidate); });
      if (name == names.end())
        continue;
      matched = true;
      std::string place = "layouts: '" + pattern + "' gives '" + *name + "' ";
      if (std::ssize(dims) != global.getType().getRank())
        throw Error(place + "'" + entry + "', but it needs one entry for each of its " +
                    std::to_string(global.getType().getRank()) + " dimensions");
      auto own = global->getAttrOfType<StringAttr>(dist::axesName);
      if (global->hasAttr(dist::layoutName) ||
          (own && !claims.contains(global) && dist::parseDimAxes(own, mesh) != dims))
        throw Error(place + "a layout, but the program already gives it one");
      const auto &[other, claimed] = claims.try_emplace(global, pattern, dims).first->second;
      if (claimed != dims)
        throw Error(place + "'" + entry + "', but '" + other + "' gives the same tensor '" +
                    dist::printDimAxes(claimed, mesh) + "'");
      dist::setDimAxes(global, dims, mesh);
    }
    if (!matched)
      throw Error("layouts: '" + pattern + "' matches no parameter or input" +
                  suggestPattern(pattern, allNames));
  }
}

/// Splits the inputs that have no annotation, by the axes' roles.
void applyRoles(ModuleOp module, const Mesh &mesh) {
  auto inputs = llvm::filter_to_vector(module.getOps<GlobalOp>(), [](GlobalOp global) {
    return global.getKind() == GlobalKind::Input;
  });
  auto getSize = [](GlobalOp input, int64_t dim) {
    return dim < input.getType().getRank() ? input.getType().getDimSize(dim) : 0;
  };
  for (GlobalOp input : inputs) {
    if (input->hasAttr(dist::axesName) || input->hasAttr(dist::layoutName))
      continue;
    DimAxes dims(input.getType().getRank());
    for (int axis = 0; axis < mesh.getNumAxes(); ++axis) {
      std::optional<int64_t> dim = dist::getInputDim(mesh.getRole(axis));
      if (!dim || getSize(input, *dim) == 0)
        continue;
      // One row beside inputs of several is shared by all samples.
      if (getSize(input, *dim) > 1 ||
          llvm::all_of(inputs, [&](GlobalOp other) { return getSize(other, *dim) <= 1; }))
        dims[*dim].push_back(mesh.getAxis(axis));
    }
    // The ranks that share their experts get neighbouring samples.
    for (Axes &axes : dims)
      std::ranges::stable_partition(
          axes, [&](const Axis &axis) { return mesh.getRole(axis.index) != AxisRole::Expert; });
    dist::setDimAxes(input, dims, mesh);
  }
}

/// The operands that the op's gradient reaches. An op that has no gradient of its own is left to
/// the backward pass.
SmallVector<Value> getDifferentiableOperands(Operation *op) {
  ValueRange operands = op->getOperands();
  if (auto attention = dyn_cast<ap::AttentionOp>(op))
    operands = operands.drop_back(attention.getMaskInputs().size());
  else if (isa<ap::StraightThroughOp>(op))
    operands = operands.drop_front();
  else if (isa<ap::StopGradientOp>(op) || !isa<DifferentiableOp, CompositeOp>(op))
    return {};
  return llvm::filter_to_vector(operands, [](Value x) { return elementOf(x).isFloat(); });
}

/// Folding removes paths whose gradient is zero, and the optimizer treats zero otherwise than none.
void markGradients(ModuleOp module, ap::EntryOp train) {
  SymbolTable symbols(module);
  DenseSet<Value> reached;
  for (Operation &op : llvm::reverse(*train.getBody())) {
    if (auto output = dyn_cast<ap::OutputOp>(op); output && output.getLabel() == "loss")
      reached.insert(output.getValue());
    if (llvm::none_of(op.getResults(), [&](Value result) { return reached.contains(result); }))
      continue;
    reached.insert_range(getDifferentiableOperands(&op));
    if (GlobalOp global = ap::getAccessedGlobal(symbols, &op);
        global && global.getKind() == GlobalKind::Parameter)
      global.setHasGradient(true);
  }
}

/// A weight that is only read without a gradient, as a teacher's is, becomes frozen. Its matmuls
/// then show it as their operand, which is how `tp`, ZeRO and `amp` find it.
void freezeStoppedWeights(ModuleOp module, ap::EntryOp train) {
  SymbolTable symbols(module);
  llvm::MapVector<GlobalOp, SmallVector<Operation *, 1>> users;
  for (ap::ReadOp read : train.getOps<ap::ReadOp>())
    if (GlobalOp global = ap::getAccessedGlobal(symbols, read);
        global.isWeight() && !global.getHasGradient())
      llvm::append_range(users[global], read->getUsers());
  for (auto &[global, ops] : users) {
    if (llvm::all_of(ops, llvm::IsaPred<ap::StopGradientOp>))
      global.setKind(GlobalKind::Frozen);
    for (Operation *op : ops)
      if (isa<ap::StopGradientOp>(op) && global.getKind() == GlobalKind::Frozen) {
        op->getResult(0).replaceAllUsesWith(op->getOperand(0));
        op->erase();
      }
  }
}

void annotate(ModuleOp module, proto::Strategy strategy) {
  if (strategy.has_auto_())
    throw Error("auto: the passes take a finished strategy; 'autopar plan' writes one");
  if (module->hasAttr(dist::meshName)) {
    std::string own = dist::Layouts(module).getMesh().str();
    if (!strategy.mesh().empty() && strategy.mesh() != own)
      throw Error("mesh: the strategy's is '" + strategy.mesh() + "', but the program's is '" +
                  own + "'");
    strategy.set_mesh(own);
    if (std::string shared = dist::Layouts(module).getMesh().strWithShares();
        shared != own && shared != getMesh(strategy).strWithShares())
      throw Error("shares: the program's mesh is '" + shared +
                  "', which the strategy's differ from");
  }
  Mesh mesh = getMesh(strategy);
  // The program's own mesh may call for keys that the strategy lacks.
  dist::setStrategy(module, strategy);
  strategy = dist::getStrategy(module);
  dist::setMesh(module, mesh);
  applyPatterns(module, strategy, mesh);
  applyRoles(module, mesh);

  ap::EntryOp train = ap::findEntry(module, ap::trainEntry);
  if (!train && strategy.has_optimizer())
    throw Error("optimizer: the program has no @train to optimize");
  if (ap::OptimizerOp own = ap::findOptimizer(module);
      own && strategy.optimizer().type() != "program")
    own.erase();
  deriveEvaluate(module);
  if (train && !strategy.has_optimizer()) {
    train.erase();
  } else if (train) {
    markGradients(module, train);
    freezeStoppedWeights(module, train);
  }
}

struct Annotate : impl::AnnotatePassBase<Annotate> {
  using AnnotatePassBase::AnnotatePassBase;

  void runOnOperation() override {
    if (failed(verifySerialProgram(getOperation())))
      return signalPassFailure();
    if (!strategyFile.empty())
      getOperation()->removeAttr(dist::strategyName);
    ProgramPass::runOnOperation();
  }

  LogicalResult apply(ModuleOp module, const proto::Strategy &own) override {
    annotate(module, strategyFile.empty() ? own : readStrategy(module));
    return requireNoStages(module);
  }

  proto::Strategy readStrategy(ModuleOp module) const {
    StrategyFile file = readStrategyFile(strategyFile);
    for (const std::string &warning : file.warnings)
      emitWarning(module.getLoc(), warning);
    return parseStrategy(file.text, strategyFile);
  }
};

} // namespace
} // namespace autopar
