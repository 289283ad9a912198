// Every op that uses the time axis ends, through its users, in an accumulation: an all-reduce over
// time. A loop computes some accumulations. Those that depend on the inputs alone get the earliest
// loop they can; those that depend on the weights share the last, so the model runs once.

#include "autopar/Passes/Passes.h"
#include "mlir/IR/IRMapping.h"

namespace autopar {

#define GEN_PASS_DEF_OUTLINEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

struct Facts {
  bool isAccumulation = false;
  /// It runs once per micro-batch: it uses time, or reads through a barrier.
  bool isRepeated = false;
  bool readsWeights = false;
  /// How many loops must end before it can run.
  int64_t loopsBefore = 0;
  /// An accumulation of the last loop that it depends on.
  Operation *lateSource = nullptr;
};

class Outlining {
public:
  Outlining(ModuleOp module, ap::EntryOp entry)
      : symbols(module), layouts(module), time(dist::getTimeAxes(layouts.getMesh())),
        body(*entry.getBody()), ops(llvm::to_vector(llvm::make_pointer_range(body))) {}

  LogicalResult run() {
    int64_t last = 0;
    for (Operation *op : ops) {
      if (failed(analyze(op)))
        return failure();
      if (facts[op].isAccumulation)
        last = std::max(last, facts[op].loopsBefore);
    }
    for (int64_t loop = 0; loop <= last; ++loop)
      emitLoop(llvm::filter_to_vector(ops, [&](Operation *op) {
        const Facts &own = facts[op];
        return own.isAccumulation && (own.readsWeights ? last : own.loopsBefore) == loop;
      }));

    for (Operation *op : ops)
      if (!placed.contains(op))
        op->moveBefore(&body, body.end());
    for (Operation *op : llvm::reverse(ops))
      if ((copied.contains(op) || usesTime(op)) && op->use_empty())
        op->erase();
    for (ArrayRef<Operation *> loop : loops)
      if (!loop.empty())
        dist::formLoop(loop.front(), loop.back());
    return success();
  }

private:
  bool usesTime(Operation *op) {
    return llvm::any_of(layouts.getSharding(op).value_or(Sharding()),
                        [&](const Layout &layout) { return dist::uses(layout, time); });
  }

  LogicalResult analyze(Operation *op) {
    if (isa<dist::LoopOp>(op))
      return op->emitOpError("is a loop already");
    if (!layouts.getSharding(op) || isa<dist::ConstrainOp>(op))
      return op->emitOpError("is not resharded; run --ap-complete and --ap-reshard first");
    ap::GlobalOp global = ap::getAccessedGlobal(symbols, op);
    bool isTimed = usesTime(op);
    Facts own{layouts.isAccumulation(op), isTimed || isa<ap::AfterOp>(op),
              global && global.isModelState()};
    for (Value operand : op->getOperands()) {
      Operation *producer = operand.getDefiningOp();
      const Facts &before = facts[producer];
      own.isRepeated |= before.isRepeated && !before.isAccumulation;
      own.readsWeights |= before.readsWeights;
      own.loopsBefore = std::max(own.loopsBefore, before.loopsBefore + before.isAccumulation);
      if (!own.lateSource)
        own.lateSource =
            before.isAccumulation && before.readsWeights ? producer : before.lateSource;
    }
    facts[op] = own;
    if (isTimed && own.lateSource)
      return refuse(own.lateSource, op);
    if (isTimed && op->getNumResults() == 0)
      return op->emitOpError("would run once per micro-batch; run --ap-checks first");
    return success();
  }

  LogicalResult refuse(Operation *source, Operation *user) const {
    StringRef module = getModulePath(source);
    InFlightDiagnostic error = emitError(source->getLoc());
    error << (module.empty() ? "the model" : "'" + module.str() + "'")
          << " combines the whole batch, as batch normalization does, and work on each sample "
             "needs the result, so micro_batches="
          << getGroupSize(time) << " would change it";
    error.attachNote(user->getLoc()) << "needed here";
    error.attachNote() << "set micro_batches to 1; gradient_merge lets each call be a batch of "
                          "its own";
    return error;
  }

  /// Appends what the accumulations need: first the ops that run once, then a copy of the others.
  void emitLoop(ArrayRef<Operation *> accumulations) {
    DenseSet<Operation *> inside(accumulations.begin(), accumulations.end()), before;
    for (Operation *op : llvm::reverse(ops)) {
      if (!inside.contains(op) && !before.contains(op))
        continue;
      for (Value operand : op->getOperands()) {
        Operation *producer = operand.getDefiningOp();
        if (!facts.contains(producer))
          continue;
        // A view costs nothing inside, and would be a copy if it were passed in.
        bool repeats =
            facts[producer].isRepeated || producer->hasTrait<View>() || ap::isFree(operand);
        if (inside.contains(op) && repeats)
          inside.insert(producer);
        if (before.contains(op) || !repeats)
          before.insert(producer);
      }
    }
    for (Operation *op : ops)
      if (before.contains(op) && placed.insert(op).second)
        op->moveBefore(&body, body.end());

    OpBuilder builder = OpBuilder::atBlockEnd(&body);
    IRMapping copies;
    SmallVector<Operation *> &loop = loops.emplace_back();
    for (Operation *op : ops)
      if (inside.contains(op)) {
        loop.push_back(builder.clone(*op, copies));
        copied.insert(op);
      }
    for (Operation *op : accumulations)
      op->replaceAllUsesWith(copies.lookup(op));
  }

  SymbolTable symbols;
  dist::Layouts layouts;
  Axes time;
  Block &body;
  SmallVector<Operation *> ops;
  /// The facts about the original ops.
  DenseMap<Operation *, Facts> facts;
  DenseSet<Operation *> placed, copied;
  std::vector<SmallVector<Operation *>> loops;
};

struct Outline : impl::OutlinePassBase<Outline> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &) override {
    if (dist::getTimeAxes(dist::Layouts(module).getMesh()).empty())
      return success();
    if (failed(requireLayouts(module)))
      return failure();
    for (ap::EntryOp entry : module.getOps<ap::EntryOp>())
      if (failed(Outlining(module, entry).run()))
        return failure();
    return success();
  }
};

} // namespace
} // namespace autopar
