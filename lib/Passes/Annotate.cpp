#include "autopar/Core/Error.h"
#include "autopar/Core/Strategy.h"
#include "autopar/Core/Text.h"
#include "autopar/Passes/Passes.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/JSON.h"

namespace autopar {

#define GEN_PASS_DEF_ANNOTATEPASS
#include "autopar/Passes/Passes.h.inc"

using ap::GlobalKind;
using ap::GlobalOp;

namespace {

/// The axes that split each dimension.
using DimAxes = std::vector<Axes>;

/// MLIR keeps an attribute that its op does not know, so a misspelt one would be ignored.
WalkResult verifyAttributeNames(Operation *op) {
  for (NamedAttribute attribute : op->getDiscardableAttrs()) {
    StringRef name = attribute.getName();
    if (llvm::is_contained({dist::gradientLayoutName, dist::updateLayoutName, dist::loopName,
                            dist::bucketName, dist::communicatorName, dist::scheduleName,
                            dist::bubbleName},
                           name))
      return op->emitOpError() << "has '" << name << "', which a pass sets, in a serial program";
    if (name.contains('.') && !name.starts_with("ap."))
      continue;
    std::vector<std::string> known;
    for (StringAttr own : op->getName().getAttributeNames())
      known.push_back(own.str());
    return op->emitOpError() << "has no attribute '" << name << "'" << suggest(name, known);
  }
  return success();
}

LogicalResult verifySerialProgram(ModuleOp module) {
  if (module.walk(verifyAttributeNames).wasInterrupted())
    return failure();
  llvm::StringSet<> entries, inputs, weights;
  for (Operation &op : *module.getBody()) {
    if (auto global = dyn_cast<GlobalOp>(op)) {
      if (global.getType().getNumElements() == 0)
        return op.emitOpError("has no elements");
      if (op.hasAttr(dist::axesName) && op.hasAttr(dist::layoutName))
        return op.emitOpError("has both dist.axes and dist.layout; keep one");
      for (const std::string &name : global.getUserNames())
        if (!(global.isState() ? weights : inputs).insert(name).second)
          return op.emitOpError() << "has the name '" << name << "', which another global has";
      continue;
    }
    auto entry = dyn_cast<ap::EntryOp>(op);
    if (!entry)
      return op.emitOpError("cannot be part of a serial program, which holds globals and entries");
    StringRef name = entry.getLabel();
    if ((name != ap::trainEntry && name != ap::evaluateEntry) || !entries.insert(name).second)
      return op.emitOpError("must be the program's one @train or its one @evaluate");
    DenseSet<Attribute> randomIds;
    for (Operation &inner : *entry.getBody()) {
      if (isa<ap::GradientOp, ap::ThenOp, ap::FusionOp, dist::ReinterpretOp>(inner))
        return inner.emitOpError("is made by a pass, and cannot be part of a serial program");
      auto rate = inner.getAttrOfType<FloatAttr>("rate");
      if ((isa<ap::UniformOp>(inner) || (rate && !rate.getValue().isZero())) &&
          !randomIds.insert(inner.getAttr("id")).second)
        return inner.emitOpError("has the id of an earlier random op, and would draw its numbers");
      if (llvm::any_of(inner.getResults(), [](Value result) { return sizeOf(result) == 0; }))
        return inner.emitOpError("gives a tensor with no elements");
      if (isa<ap::WriteOp>(inner) && name == ap::evaluateEntry)
        return inner.emitOpError("is in @evaluate, which must leave the state as it is");
      if (auto output = dyn_cast<ap::OutputOp>(inner);
          output && !llvm::json::isUTF8(output.getLabel()))
        return inner.emitOpError("needs a name in UTF-8");
    }
  }
  if (entries.empty())
    return emitError(module.getLoc(), "the program has neither @train nor @evaluate");
  return success();
}

void deriveEvaluate(ap::EntryOp train) {
  OpBuilder builder(train.getContext());
  builder.setInsertionPointAfter(train);
  auto evaluate = cast<ap::EntryOp>(builder.clone(*train));
  evaluate.setLabel(ap::evaluateEntry);
  for (Operation &op : llvm::make_early_inc_range(*evaluate.getBody())) {
    if (isa<ap::WriteOp>(op))
      op.erase();
    else if (isa<CompositeOp>(op) && op.hasAttr("rate"))
      op.setAttr("rate", builder.getF64FloatAttr(0));
  }
}

std::string print(const DimAxes &dims, const Mesh &mesh) {
  auto printDim = [&](const Axes &axes) {
    auto names = llvm::map_range(axes, [&](const Axis &axis) { return mesh.str(axis); });
    return axes.empty() ? "_" : llvm::join(names, "+");
  };
  return llvm::join(llvm::map_range(dims, printDim), ",");
}

void setAxes(GlobalOp global, const DimAxes &dims, const Mesh &mesh) {
  global->setAttr(dist::axesName, StringAttr::get(global.getContext(), print(dims, mesh)));
}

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
                    print(claimed, mesh) + "'");
      setAxes(global, dims, mesh);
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
    setAxes(input, dims, mesh);
  }
}

/// An axis whose role would come to nothing is refused rather than ignored.
void verifyRoles(ModuleOp module, const Mesh &mesh) {
  auto axis = mesh.findAxis(AxisRole::Tensor);
  if (!axis || axis->size == 1)
    return;
  Axes used;
  dist::Layouts layouts(module);
  module.walk([&](Operation *op) {
    if (auto text = op->getAttrOfType<StringAttr>(dist::axesName))
      for (const Axes &axes : dist::parseDimAxes(text, mesh))
        llvm::append_range(used, axes);
    auto constraint = dyn_cast<dist::ConstrainOp>(op);
    if (auto text = constraint ? constraint.getLayoutAttr()
                               : op->getAttrOfType<StringAttr>(dist::layoutName))
      llvm::append_range(used, layouts.parse(text).getSplitAxes());
  });
  if (!overlap(used, {{*axis}}))
    throw Error("mesh: no layout uses the tensor-parallel axis '" + mesh.str(*axis) +
                "', and this version does not choose them; name the weights to split in 'layouts'");
}

void annotate(ModuleOp module, proto::Strategy strategy) {
  Builder builder(module.getContext());
  if (module->hasAttr(dist::meshName)) {
    std::string own = dist::Layouts(module).getMesh().str();
    if (!strategy.mesh().empty() && strategy.mesh() != own)
      throw Error("mesh: the strategy's is '" + strategy.mesh() + "', but the program's is '" +
                  own + "'");
    strategy.set_mesh(own);
  }
  Mesh mesh = Mesh::parse(strategy.mesh());
  // The program's own mesh may call for keys that the strategy lacks.
  strategy = parseStrategy(printStrategy(strategy), dist::strategyName);
  module->setAttr(dist::strategyName, builder.getStringAttr(printStrategy(strategy)));
  module->setAttr(dist::meshName, builder.getStringAttr(mesh.str()));
  applyPatterns(module, strategy, mesh);
  applyRoles(module, mesh);
  verifyRoles(module, mesh);

  ap::EntryOp train = ap::findEntry(module, ap::trainEntry);
  if (!train && strategy.has_optimizer())
    throw Error("optimizer: the program has no @train to optimize");
  if (!ap::findEntry(module, ap::evaluateEntry))
    deriveEvaluate(train);
  if (train && !strategy.has_optimizer())
    train.erase();
}

struct Annotate : impl::AnnotatePassBase<Annotate> {
  using AnnotatePassBase::AnnotatePassBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(verifySerialProgram(module)))
      return signalPassFailure();
    try {
      auto strategy = strategyFile.empty() ? getStrategy(module) : readStrategy(strategyFile);
      if (!strategy)
        return signalPassFailure();
      annotate(module, *strategy);
      if (failed(requireNoStages(module)))
        signalPassFailure();
    } catch (const Error &error) {
      emitError(module.getLoc(), error.what());
      signalPassFailure();
    }
  }
};

} // namespace
} // namespace autopar
