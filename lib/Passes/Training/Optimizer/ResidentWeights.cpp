// A copy equals its rounded owner between any two entries, because every write of the owner gets a
// twin. The pass runs when all writes exist and have their guards, so it need not know who made
// them. It also runs when all layouts are fixed, so no other op changes, nor any bit of a result.

#include "State.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_RESIDENTWEIGHTSPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// The runtime runs it after a weight has been set from outside.
constexpr llvm::StringLiteral roundEntry = "round";

class Residence {
public:
  Residence(ModuleOp module, const proto::Strategy &strategy)
      : module(module), symbols(module), layouts(module),
        low(strategy.amp().dtype() == "f16" ? Type(Float16Type::get(module.getContext()))
                                            : BFloat16Type::get(module.getContext())),
        gathersCopies(strategy.has_sharding() && strategy.sharding().stage() < 3) {}

  /// Returns whether any weight has a copy.
  bool run() {
    SmallVector<std::pair<ap::ConvertOp, ap::GlobalOp>> conversions;
    DenseMap<ap::GlobalOp, Layout> wanted;
    for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
      for (ap::ConvertOp op : entry.getOps<ap::ConvertOp>())
        if (ap::GlobalOp weight = findRounded(op)) {
          conversions.emplace_back(op, weight);
          wanted.try_emplace(weight, chooseLayout(op, weight));
        }
    if (conversions.empty())
      return false;
    // Executables that share a state need the same order, whichever weight they use first.
    for (ap::GlobalOp weight : llvm::to_vector(module.getOps<ap::GlobalOp>()))
      if (wanted.contains(weight)) {
        copies[weight] = addCopy(symbols, layouts, weight, Slot::Rounded, low, &wanted[weight]);
        copies[weight].setKind(ap::GlobalKind::Frozen);
      }
    for (auto [op, weight] : conversions) {
      TensorBuilder builder(op, op);
      op.replaceAllUsesWith(readCopy(builder, op.getInput(), copies[weight]));
    }
    for (ap::EntryOp entry : module.getOps<ap::EntryOp>()) {
      for (ap::WriteOp write : llvm::to_vector(entry.getOps<ap::WriteOp>()))
        addTwin(write);
      ap::eraseDeadOps(*entry.getBody());
    }
    addRoundEntry();
    return true;
  }

private:
  static bool relays(Operation *op) { return op->hasTrait<View>() || isa<dist::ConstrainOp>(op); }

  /// The f32 weight that the op rounds to 16 bits, seen through views, or null.
  ap::GlobalOp findRounded(ap::ConvertOp op) const {
    if (elementOf(op) != low || !elementOf(op.getInput()).isF32())
      return nullptr;
    Operation *source = op.getInput().getDefiningOp();
    while (relays(source))
      source = source->getOperand(0).getDefiningOp();
    ap::GlobalOp global = ap::getAccessedGlobal(symbols, source);
    return global && global.isWeight() ? global : nullptr;
  }

  /// Where ZeRO-1 and ZeRO-2 shard the f32 weight, its copy stays gathered.
  Layout chooseLayout(ap::ConvertOp op, ap::GlobalOp weight) {
    if (gathersCopies && weight->hasAttr(dist::updateLayoutName) && op->hasOneUse() &&
        op.getInput().getDefiningOp<ap::ReadOp>())
      if (auto gather = dyn_cast<dist::ConstrainOp>(*op->user_begin()))
        return layouts.resolve(gather.getLayoutAttr());
    return *layouts.get(weight);
  }

  /// `value`, a view of a weight, as the same view of its copy.
  Value readCopy(TensorBuilder &builder, Value value, ap::GlobalOp copy) {
    Operation *op = value.getDefiningOp();
    if (isa<ap::ReadOp>(op))
      return read(builder, copy);
    Value input = readCopy(builder, op->getOperand(0), copy);
    Operation *view = builder.clone(*op);
    view->setOperand(0, input);
    view->getResult(0).setType(getTensorType(value).clone(low));
    return view->getResult(0);
  }

  Value read(TensorBuilder &builder, ap::GlobalOp global) {
    Value value = ap::read(builder, global);
    layouts.setSharding(value.getDefiningOp(), {*layouts.get(global)});
    return value;
  }

  /// Rounds `value` in the layout of `weight`, and so before a shard travels.
  void writeCopy(TensorBuilder &builder, ap::GlobalOp weight, Value value) {
    ap::GlobalOp copy = copies.at(weight);
    auto rounded = ap::ConvertOp::create(builder, copy.getType(), value);
    layouts.setSharding(rounded, Sharding(2, *layouts.get(weight)));
    layouts.setSharding(ap::WriteOp::create(builder, copy.getSymName(), rounded),
                        {*layouts.get(copy)});
  }

  void addTwin(ap::WriteOp write) {
    ap::GlobalOp weight = ap::getAccessedGlobal(symbols, write);
    if (!copies.contains(weight))
      return;
    auto builder = TensorBuilder::after(write);
    builder.setSite(inPhase(weight, Phase::Update));
    // Beside the write, it joins the update's kernel. If it must wait for an all-gather, the other
    // updates run first.
    if (const Layout *given = layouts.getGiven(write.getValue());
        given && *given != *layouts.get(weight))
      builder.setInsertionPointToEnd(write->getBlock());
    writeCopy(builder, weight, write.getValue());
  }

  void addRoundEntry() {
    auto builder = TensorBuilder::atBlockEnd(module, ap::addEntry(module, roundEntry).getBody());
    for (ap::GlobalOp weight : module.getOps<ap::GlobalOp>()) {
      if (!copies.contains(weight))
        continue;
      builder.setSite(inPhase(weight, Phase::Update));
      writeCopy(builder, weight, read(builder, weight));
    }
  }

  ModuleOp module;
  SymbolTable symbols;
  dist::Layouts layouts;
  Type low;
  bool gathersCopies;
  DenseMap<ap::GlobalOp, ap::GlobalOp> copies;
};

struct ResidentWeights : impl::ResidentWeightsPassBase<ResidentWeights> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    if (!strategy.has_amp())
      return success();
    if (failed(requireLayouts(module)))
      return failure();
    if (ap::findEntry(module, roundEntry))
      return emitError(module.getLoc(), "the program's weights are already resident");
    const proto::Amp &amp = strategy.amp();
    // ZeRO-3 is for when memory is short, and converts only a shard of each weight.
    bool isWanted =
        amp.has_resident_weights() ? amp.resident_weights() : strategy.sharding().stage() != 3;
    bool hasCopies = isWanted && Residence(module, strategy).run();
    if (amp.resident_weights() && !hasCopies)
      emitWarning(module.getLoc(),
                  "amp.resident_weights has no effect: no f32 weight is converted to 16 bits");
    if (!amp.has_resident_weights()) {
      proto::Strategy chosen = strategy;
      chosen.mutable_amp()->set_resident_weights(hasCopies);
      dist::setStrategy(module, chosen);
    }
    return success();
  }
};

} // namespace
} // namespace autopar
