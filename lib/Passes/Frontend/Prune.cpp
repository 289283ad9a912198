#include "autopar/Passes/Passes.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"

namespace autopar {

#define GEN_PASS_DEF_PRUNEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

bool isInside(Operation *op, StringRef module) {
  return llvm::is_contained(getEnclosingModules(op), module);
}

/// One of the entry's outputs, or else what a module last gives to the ops outside it.
Value findValue(ap::EntryOp entry, StringRef name) {
  std::vector<std::string> known;
  for (ap::OutputOp output : entry.getOps<ap::OutputOp>()) {
    if (output.getLabel() == name)
      return output.getValue();
    known.push_back(output.getLabel().str());
  }
  SetVector<StringRef> modules;
  for (Operation &op : llvm::reverse(*entry.getBody())) {
    if (isa<ap::ReadOp>(op))
      continue;
    for (Value result : op.getResults()) {
      if (isInside(&op, name) && llvm::any_of(result.getUsers(), [&](Operation *user) {
            return isa<ap::OutputOp>(user) || !isInside(user, name);
          }))
        return result;
    }
    modules.insert_range(getEnclosingModules(&op));
  }
  known.insert(known.end(), modules.begin(), modules.end());
  throw Error("outputs: " + quote(name) +
              " is neither an output nor a module whose result the program uses" +
              suggest(name, known));
}

void chooseOutputs(ap::EntryOp entry, ArrayRef<std::string> outputs) {
  llvm::MapVector<StringRef, Value> chosen;
  for (StringRef output : outputs) {
    auto [label, source] = output.split('=');
    if (label.trim().empty())
      throw Error("outputs: " + quote(output) + " has no name");
    Value value = findValue(entry, (output.contains('=') ? source : label).trim());
    if (!chosen.try_emplace(label.trim(), value).second)
      throw Error("outputs: " + quote(label.trim()) + " is named twice");
  }
  for (ap::OutputOp output : llvm::make_early_inc_range(entry.getOps<ap::OutputOp>()))
    output.erase();
  OpBuilder builder = OpBuilder::atBlockEnd(entry.getBody());
  for (auto [label, value] : chosen)
    ap::OutputOp::create(builder, value.getLoc(), label, value);
}

/// A check is no reason to keep an input or a weight. An index check stays with its index, and an
/// assertion stays if the outputs need all the globals that it depends on.
void keepWhatOutputsNeed(ap::EntryOp entry) {
  DenseSet<Value> needed;
  auto isNeeded = [&](Value value) { return needed.contains(value); };
  for (Operation &op : llvm::reverse(*entry.getBody()))
    if (isa<ap::OutputOp>(op) || llvm::any_of(op.getResults(), isNeeded))
      needed.insert_range(op.getOperands());

  llvm::StringSet<> globals;
  for (ap::ReadOp read : entry.getOps<ap::ReadOp>())
    if (isNeeded(read))
      globals.insert(read.getGlobal());
  DenseSet<Value> available;
  auto isAvailable = [&](Value value) { return available.contains(value); };
  for (Operation &op : *entry.getBody())
    if (auto read = dyn_cast<ap::ReadOp>(op);
        read ? globals.contains(read.getGlobal()) : llvm::all_of(op.getOperands(), isAvailable))
      available.insert_range(op.getResults());

  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*entry.getBody()))) {
    auto isAllowed = [&](Value value) {
      return isa<ap::AssertOp>(op) ? isAvailable(value) : isNeeded(value);
    };
    if (op.getNumResults() == 0 ? !llvm::all_of(op.getOperands(), isAllowed) : op.use_empty())
      op.erase();
  }
}

void requireInputs(ModuleOp module, ArrayRef<std::string> inputs,
                   const DenseSet<Operation *> &used) {
  std::vector<std::string> known;
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
    if (global.getKind() == ap::GlobalKind::Input)
      llvm::append_range(known, global.getUserNames());
  for (const std::string &name : inputs)
    if (!llvm::is_contained(known, name))
      throw Error("inputs: the program has no input " + quote(name) + suggest(name, known));
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>()) {
    std::vector<std::string> names = global.getUserNames();
    bool isNamed = std::ranges::find_first_of(names, inputs) != names.end();
    if (global.getKind() == ap::GlobalKind::Input && isNamed != used.contains(global))
      throw Error("inputs: the outputs " + std::string(isNamed ? "do not" : "also") + " need " +
                  quote(names.front()) + "; " + (isNamed ? "leave it out" : "add it") +
                  ", or choose other outputs");
  }
}

struct Prune : impl::PrunePassBase<Prune> {
  using PrunePassBase::PrunePassBase;

  void prune(ModuleOp module) {
    ap::EntryOp evaluate = deriveEvaluate(module);
    if (ap::EntryOp train = ap::findEntry(module, ap::trainEntry))
      train.erase();
    if (ap::OptimizerOp optimizer = ap::findOptimizer(module))
      optimizer.erase();
    module->removeAttr(dist::strategyName);
    if (!outputs.empty())
      chooseOutputs(evaluate, *outputs);
    keepWhatOutputsNeed(evaluate);

    SymbolTable symbols(module);
    DenseSet<Operation *> used;
    for (ap::ReadOp read : evaluate.getOps<ap::ReadOp>())
      used.insert(ap::getAccessedGlobal(symbols, read));
    if (!inputs.empty())
      requireInputs(module, *inputs, used);
    for (ap::GlobalOp global : llvm::make_early_inc_range(module.getOps<ap::GlobalOp>()))
      if (!used.contains(global))
        global.erase();
  }

  void runOnOperation() override {
    if (failed(verifySerialProgram(getOperation())))
      return signalPassFailure();
    try {
      prune(getOperation());
    } catch (const Error &error) {
      emitError(getOperation().getLoc(), error.what());
      signalPassFailure();
    }
  }
};

} // namespace
} // namespace autopar
