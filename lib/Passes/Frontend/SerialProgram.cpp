// What users may write, and what is derived from it before any strategy applies.

#include "Analysis/CustomGradients.h"
#include "autopar/Dialect/Sweep.h"
#include "autopar/Passes/Passes.h"
#include "autopar/Support/Text.h"
#include "llvm/ADT/StringSet.h"

namespace autopar {

/// MLIR keeps an attribute that its op does not know, so a misspelt one would be ignored.
static WalkResult verifyAttributeNames(Operation *op) {
  for (NamedAttribute attribute : op->getDiscardableAttrs()) {
    StringRef name = attribute.getName();
    if (name == ap::originName && getPhase(op) == Phase::Forward && !getChunk(op))
      continue;
    if (name.starts_with("exec.") ||
        llvm::is_contained({ap::originName, ap::stateName, dist::gradientLayoutName,
                            dist::updateLayoutName, dist::communicatorName, dist::scheduleName,
                            dist::sweepScheduleName, dist::bubbleName},
                           name))
      return op->emitOpError() << "has '" << name << "', which a pass sets, in a serial program";
    if (name == ap::keepF32Name && !isa<UnitAttr>(attribute.getValue()))
      return op->emitOpError() << "gives '" << name << "' a value, but it takes none";
    if (name == ap::recomputeName && !isa<IntegerAttr>(attribute.getValue()))
      return op->emitOpError() << "needs an integer for '" << name << "'";
    if (name == ap::sensitiveName && isa<ModuleOp>(op)) {
      auto names = dyn_cast<ArrayAttr>(attribute.getValue());
      if (!names || !llvm::all_of(names, llvm::IsaPred<StringAttr>))
        return op->emitOpError() << "needs a list of strings for '" << name << "'";
      continue;
    }
    std::vector<std::string> known;
    if (isa_and_present<ap::EntryOp>(op->getParentOp()))
      known = {ap::keepF32Name.str(), ap::recomputeName.str()};
    if (llvm::is_contained(known, name) || (name.contains('.') && !name.starts_with("ap.")))
      continue;
    for (StringAttr own : op->getName().getAttributeNames())
      known.push_back(own.str());
    return op->emitOpError() << "has no attribute '" << name << "'" << suggest(name, known);
  }
  return success();
}

/// `name` is that of the entry, or empty for the optimizer.
static LogicalResult verifyOps(Block &body, StringRef name) {
  DenseSet<Attribute> randomIds;
  for (Operation &inner : body) {
    if (auto matmul = dyn_cast<ap::DotOp>(inner); matmul && !matmul.isPlain())
      return inner.emitOpError(
          "may have neither further operands nor a wider result in a serial program");
    if (auto experts = dyn_cast<ap::ExpertsOp>(inner);
        experts && (experts.getAmong() || experts.getCapacity()))
      return inner.emitOpError("may have neither 'among' nor 'capacity' in a serial program");
    if (isa<ap::GradientOp, ap::ExpertsGradOp, ap::ThenOp, ap::FusionOp, dist::ReinterpretOp,
            dist::LoopOp, dist::BucketOp>(inner) ||
        inner.getName().getDialectNamespace() == "exec")
      return inner.emitOpError("is made by a pass, and cannot be part of a serial program");
    auto rate = inner.getAttrOfType<FloatAttr>("rate");
    if ((isa<ap::UniformOp>(inner) || (rate && !rate.getValue().isZero())) &&
        !randomIds.insert(inner.getAttr("id")).second)
      return inner.emitOpError("has the id of an earlier random op, and would draw its numbers");
    if (llvm::any_of(inner.getResults(), [](Value result) { return sizeOf(result) == 0; }))
      return inner.emitOpError("gives a tensor with no elements");
    if (isa<ap::ReadOp>(inner) && name.empty())
      return inner.emitOpError("is in an optimizer, which reads with ap.get");
    if (isa<ap::WriteOp>(inner) && name == ap::evaluateEntry)
      return inner.emitOpError("is in @evaluate, which must leave the state as it is");
    if (auto output = dyn_cast<ap::OutputOp>(inner); output && !isUtf8(output.getLabel()))
      return inner.emitOpError("needs a name in UTF-8");
  }
  return success();
}

LogicalResult verifySerialProgram(ModuleOp module) {
  if (module.walk(verifyAttributeNames).wasInterrupted())
    return failure();
  llvm::StringSet<> entries, inputs, weights;
  for (Operation &op : *module.getBody()) {
    if (auto global = dyn_cast<ap::GlobalOp>(op)) {
      if (global.getType().getNumElements() == 0)
        return op.emitOpError("has no elements");
      if (op.hasAttr(dist::axesName) && op.hasAttr(dist::layoutName))
        return op.emitOpError("has both dist.axes and dist.layout; keep one");
      for (const std::string &name : global.getUserNames())
        if (!(global.isState() ? weights : inputs).insert(name).second)
          return op.emitOpError() << "has the name '" << name << "', which another global has";
      continue;
    }
    if (auto optimizer = dyn_cast<ap::OptimizerOp>(op)) {
      if (optimizer != ap::findOptimizer(module))
        return op.emitOpError("is the program's second");
      if (failed(verifyOps(*optimizer.getBody(), "")))
        return failure();
      continue;
    }
    auto entry = dyn_cast<ap::EntryOp>(op);
    if (!entry)
      return op.emitOpError("cannot be part of a serial program, which holds globals and entries");
    StringRef name = entry.getLabel();
    if ((name != ap::trainEntry && name != ap::evaluateEntry) || !entries.insert(name).second)
      return op.emitOpError("must be the program's one @train or its one @evaluate");
    if (failed(CustomGradients::verify(*entry.getBody())))
      return failure();
    if (failed(verifyOps(*entry.getBody(), name)))
      return failure();
  }
  if (entries.empty())
    return emitError(module.getLoc(), "the program has neither @train nor @evaluate");
  return success();
}

ap::EntryOp deriveEvaluate(ModuleOp module) {
  if (ap::EntryOp own = ap::findEntry(module, ap::evaluateEntry)) {
    CustomGradients(*own.getBody()).erase();
    return own;
  }
  ap::EntryOp train = ap::findEntry(module, ap::trainEntry);
  OpBuilder builder(train.getContext());
  builder.setInsertionPointAfter(train);
  auto evaluate = cast<ap::EntryOp>(builder.clone(*train));
  evaluate.setLabel(ap::evaluateEntry);
  CustomGradients(*evaluate.getBody()).erase();
  for (Operation &op : llvm::make_early_inc_range(*evaluate.getBody())) {
    if (isa<ap::WriteOp>(op))
      op.erase();
    else if (isa<CompositeOp>(op) && op.hasAttr("rate"))
      op.setAttr("rate", builder.getF64FloatAttr(0));
  }
  return evaluate;
}

} // namespace autopar
