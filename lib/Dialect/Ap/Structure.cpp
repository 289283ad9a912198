#include "autopar/Dialect/Ops.h"

#include "autopar/Support/Text.h"
#include "llvm/ADT/StringSet.h"

#define GET_OP_CLASSES
#include "autopar/Dialect/Structure.cpp.inc"

namespace autopar::ap {

// Globals and entries

std::vector<std::string> GlobalOp::getUserNames() {
  if (!getNames())
    return {getSymName().str()};
  std::vector<std::string> names;
  for (StringRef name : getNamesAttr().getAsValueRange<StringAttr>())
    names.push_back(name.str());
  return names;
}

LogicalResult GlobalOp::verify() {
  if (getNames() && getNamesAttr().empty())
    return emitOpError("needs at least one name");
  if (llvm::is_contained(getUserNames(), ""))
    return emitOpError("has an empty name");
  if (getTrained() && getKind() != GlobalKind::Parameter)
    return emitOpError("is trained, so it must be a parameter");
  if (getHasGradient() && getKind() != GlobalKind::Parameter)
    return emitOpError("has a gradient, so it must be a parameter");
  if (getKind() == GlobalKind::Parameter && !getType().getElementType().isFloat())
    return emitOpError("is a parameter, so it must hold floating-point numbers; make it frozen");
  bool isArgument = getKind() == GlobalKind::Argument;
  if (isArgument != getDefaultValue().has_value())
    return emitOpError("must have a default_value if and only if it is an argument");
  if (isArgument && (getType().getRank() != 0 || !getType().getElementType().isF64()))
    return emitOpError("is an argument, so it must be a tensor<f64>");
  return success();
}

GlobalOp addGlobal(SymbolTable &symbols, const Site &site, GlobalKind kind, StringRef name,
                   RankedTensorType type) {
  Block &body = symbols.getOp()->getRegion(0).front();
  OpBuilder builder(site.location.getContext());
  auto global = GlobalOp::create(builder, site.location, kind, name, type);
  setSite(global, site);
  symbols.insert(global, llvm::find_if(body, llvm::IsaPred<EntryOp, OptimizerOp>));
  return global;
}

EntryOp addEntry(Operation *program, StringRef name) {
  auto builder = TensorBuilder::atBlockEnd(program, &program->getRegion(0).front());
  auto entry = EntryOp::create(builder, name);
  entry.getRegion().emplaceBlock();
  return entry;
}

EntryOp findEntry(Operation *program, StringRef name) {
  for (EntryOp entry : program->getRegion(0).getOps<EntryOp>())
    if (entry.getLabel() == name)
      return entry;
  return nullptr;
}

LogicalResult EntryOp::verifyRegions() {
  llvm::StringSet<> written, returned;
  for (Operation &op : *getBody()) {
    StringRef dialect = op.getName().getDialectNamespace();
    if ((dialect != "ap" && dialect != "dist" && dialect != "exec") || isa<GlobalOp, EntryOp>(op))
      return op.emitOpError("is not supported in an entry");
    if (auto write = dyn_cast<WriteOp>(op); write && !written.insert(write.getGlobal()).second)
      return write.emitOpError() << "writes @" << write.getGlobal() << " a second time";
    if (auto output = dyn_cast<OutputOp>(op); output && !returned.insert(output.getLabel()).second)
      return output.emitOpError() << "returns '" << output.getLabel() << "' a second time";
  }
  return success();
}

// Accesses

static FailureOr<GlobalOp> lookUp(Operation *op, FlatSymbolRefAttr name, Type type,
                                  SymbolTableCollection &symbols) {
  auto global = symbols.lookupNearestSymbolFrom<GlobalOp>(op, name);
  if (!global) {
    std::vector<std::string> known;
    for (GlobalOp other : op->getParentOp()->getBlock()->getOps<GlobalOp>())
      known.push_back(other.getSymName().str());
    return op->emitOpError() << "names " << name << ", which is not a global"
                             << suggest(name.getValue(), known);
  }
  if (global.getType() != type)
    return op->emitOpError() << "has " << type << ", but " << name << " is " << global.getType();
  return global;
}

GlobalOp getAccessedGlobal(const SymbolTable &symbols, Operation *op) {
  if (!isa<ReadOp, WriteOp, GradientOp>(op))
    return nullptr;
  return symbols.lookup<GlobalOp>(op->getAttrOfType<FlatSymbolRefAttr>("global").getAttr());
}

Tensor read(TensorBuilder &builder, GlobalOp global) {
  return {builder, ReadOp::create(builder, global.getType(), global.getSymName())};
}

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return lookUp(*this, getGlobalAttr(), getType(), symbols);
}

LogicalResult WriteOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<GlobalOp> global = lookUp(*this, getGlobalAttr(), getValue().getType(), symbols);
  if (succeeded(global) && !global->isState())
    return emitOpError() << "writes " << getGlobalAttr() << ", which the caller owns";
  if (succeeded(global) && global->getKind() == GlobalKind::Constant)
    return emitOpError() << "writes the constant " << getGlobalAttr() << "; make it a buffer";
  return global;
}

LogicalResult GradientOp::verifySymbolUses(SymbolTableCollection &symbols) {
  // The gradient of an f16 or bf16 parameter may be f32.
  RankedTensorType type = getValue().getType();
  if (auto named = symbols.lookupNearestSymbolFrom<GlobalOp>(*this, getGlobalAttr());
      named && getAccumulatorType(named.getType().getElementType()) == type.getElementType())
    type = type.clone(named.getType().getElementType());
  FailureOr<GlobalOp> global = lookUp(*this, getGlobalAttr(), type, symbols);
  if (succeeded(global) && global->getKind() != GlobalKind::Parameter)
    return emitOpError() << "names " << getGlobalAttr() << ", which is not a parameter";
  return global;
}

ShardingRule ReadOp::getShardingRule() { return getElementwiseRule(*this); }
ShardingRule WriteOp::getShardingRule() { return getElementwiseRule(*this); }
ShardingRule GradientOp::getShardingRule() { return getElementwiseRule(*this); }
ShardingRule OutputOp::getShardingRule() { return ShardingRule(*this); }
ShardingRule ThenOp::getShardingRule() { return ShardingRule(*this); }

LogicalResult ThenOp::verify() {
  Operation *entry = (*this)->getParentOp();
  EntryOp next = entry->getParentOp() ? findEntry(entry->getParentOp(), getLabel()) : nullptr;
  if (!next || next == entry || !entry->isBeforeInBlock(next))
    return emitOpError() << "names @" << getLabel() << ", which is not a later entry";
  return success();
}

// Regions

LogicalResult FusionOp::verifyRegions() {
  Block *body = getBody();
  auto yield = body->empty() ? nullptr : dyn_cast<YieldOp>(body->back());
  if (!yield || yield.getOperandTypes() != getResultTypes() ||
      body->getArgumentTypes() != getOperandTypes())
    return emitOpError("needs a region that takes its operands and yields its results");
  if (getStages().size() != getNumResults() || !llvm::is_sorted(getStages()))
    return emitOpError("needs one stage per result, in ascending order");
  for (Operation &op : body->without_terminator())
    if (!isa<FusibleOp, CombiningOp>(op))
      return op.emitOpError("cannot be part of a kernel");
  return success();
}

LogicalResult YieldOp::verify() {
  Operation *parent = (*this)->getParentOp();
  if (!parent || parent->hasTrait<OpTrait::NoTerminator>())
    return emitOpError("must end a fusion, an attention mask, an activation or a loop");
  return success();
}

} // namespace autopar::ap
