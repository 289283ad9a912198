#include "Expander.h"
#include "autopar/Analysis/Kernel.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_EXPANDPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// Equal for two ops of one context only if they expand alike.
std::vector<intptr_t> getSignature(Operation *op) {
  std::vector<intptr_t> key;
  auto add = [&](const void *address) { key.push_back(reinterpret_cast<intptr_t>(address)); };
  DenseMap<Value, intptr_t> numbers;
  auto addValue = [&](Value value) {
    add(value.getType().getAsOpaquePointer());
    key.push_back(numbers.try_emplace(value, numbers.size()).first->second);
  };
  auto addOp = [&](Operation *part) {
    add(part->getName().getAsOpaquePointer());
    add(part->getPropertiesAsAttribute().getAsOpaquePointer());
    llvm::for_each(part->getOperands(), addValue);
    llvm::for_each(part->getResults(), addValue);
  };
  op->walk(addOp);
  for (Value value : op->getOperands())
    for (; getViewBase(value) != value; value = value.getDefiningOp()->getOperand(0))
      addOp(value.getDefiningOp());
  llvm::for_each(op->getRegion(0).getArguments(), addValue);
  // The terms also depend on what computes the mask's inputs.
  MaskTerms mask(op);
  for (const MaskTerm &term : mask.getTerms()) {
    addValue(term.value);
    key.insert(key.end(), {term.isNegated, term.perQuery, term.perKey, term.least, term.most});
  }
  return key;
}

/// The attributes that lead from an op to its expansions.
NamedAttrList expand(Operation *op, SymbolTable &symbols, StringRef architecture) {
  OpBuilder builder(op->getContext());
  NamedAttrList attributes;
  auto add = [&](StringRef attribute, StringRef name, auto fill) {
    auto expansion = exec::ExpansionOp::create(builder, op->getLoc(), name);
    setSite(expansion, op);
    expansion.getRegion().emplaceBlock();
    symbols.insert(expansion);
    fill(op, expansion);
    attributes.set(attribute, FlatSymbolRefAttr::get(expansion));
  };
  add(exec::fallbackName, "ap.attention", expandBlockwise);
  if (std::string obstacle = findObstacleToFusion(op, architecture); obstacle.empty())
    add(exec::fusedName, "ap.fused_attention", expandFused);
  else
    attributes.set(exec::reasonName, builder.getStringAttr(obstacle));
  return attributes;
}

void addExpansions(dist::ProgramOp program, StringRef architecture) {
  SymbolTable symbols(program);
  std::map<std::vector<intptr_t>, NamedAttrList> known;
  for (ap::EntryOp entry : program.getOps<ap::EntryOp>())
    entry.walk([&](Operation *op) {
      if (!isa<ap::AttentionOp, ap::AttentionGradOp>(op))
        return;
      auto [found, isNew] = known.try_emplace(getSignature(op));
      if (isNew)
        found->second = expand(op, symbols, architecture);
      for (NamedAttribute attribute : found->second)
        op->setAttr(attribute.getName(), attribute.getValue());
    });
}

struct Expand : impl::ExpandPassBase<Expand> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    for (dist::ProgramOp program : module.getOps<dist::ProgramOp>())
      if (dist::getTarget(program).needsAttentionFallback())
        addExpansions(program, strategy.cuda_arch());
    return success();
  }
};

} // namespace
} // namespace autopar
