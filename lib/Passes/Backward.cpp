#include "autopar/Dialect/Location.h"
#include "autopar/Passes/Passes.h"
#include "llvm/ADT/MapVector.h"

namespace autopar {

#define GEN_PASS_DEF_BACKWARDPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// Reverse-mode differentiation of one entry.
class Differentiation {
public:
  Differentiation(ModuleOp module, ap::EntryOp entry)
      : body(*entry.getBody()), layouts(module),
        builder(TensorBuilder::atBlockEnd(entry.getLoc(), &body)) {
    SymbolTable symbols(module);
    auto isActive = [&](Value value) { return active.contains(value); };
    for (Operation &op : body) {
      auto read = dyn_cast<ap::ReadOp>(op);
      if (read ? symbols.lookup<ap::GlobalOp>(read.getGlobal()).getKind() ==
                     ap::GlobalKind::Parameter
               : llvm::any_of(op.getOperands(), isActive))
        for (Value result : op.getResults())
          if (elementOf(result).isFloat())
            active.insert(result);
    }
  }

  LogicalResult run(ap::OutputOp loss) {
    auto forward = llvm::to_vector(llvm::make_pointer_range(body));
    builder.setLoc(inPhase(loss.getLoc(), Phase::Backward));
    if (active.contains(loss.getValue()))
      gradients[loss.getValue()] = Tensor(builder, loss.getValue()).filled(1);
    for (Operation *op : llvm::reverse(forward))
      if (failed(visit(op)))
        return failure();
    if (parameters.empty())
      return loss.emitError("the loss depends on no trainable parameter");

    // Each stands where its gradient is complete, which is where its reduction can start.
    for (auto [name, gradient] : parameters) {
      builder.setInsertionPointAfterValue(gradient);
      ap::GradientOp::create(builder, Value(gradient).getLoc(), name, gradient);
    }
    ap::eraseDeadOps(body);
    return success();
  }

private:
  /// `x` with the splits of `layout`, if there is one and more than one rank.
  Tensor constrain(const Tensor &x, const Layout *layout) {
    if (!layout || layouts.getMesh().getNumRanks() == 1 || ap::isFree(x))
      return x;
    const Layout *given = layouts.getGiven(x);
    if (given && given->dims == layout->dims)
      return x;
    return x.make<dist::ConstrainOp>(Value(x), layouts.print(layout->reduced()),
                                     builder.getUnitAttr());
  }

  static void accumulate(Tensor &total, const Tensor &part) { total = total ? total + part : part; }

  LogicalResult visit(Operation *op) {
    auto hasGradient = [&](Value result) { return gradients.contains(result); };
    if (llvm::none_of(op->getResults(), hasGradient))
      return success();
    if (llvm::any_of(op->getResults().drop_front(), hasGradient))
      return op->emitOpError("has a gradient for its first result only, but the loss uses another");
    builder.setLoc(inPhase(op->getLoc(), Phase::Backward));
    Tensor gradient = gradients[op->getResult(0)];
    if (auto read = dyn_cast<ap::ReadOp>(op)) {
      accumulate(parameters[read.getGlobal()], gradient);
      return success();
    }
    auto differentiable = dyn_cast<DifferentiableOp>(op);
    if (!differentiable)
      return op->emitOpError("has no gradient");

    // The gradient ops see every tensor as the forward op did, and so run the same way.
    Backward at{.gradient = gradient};
    for (OpOperand &operand : op->getOpOperands()) {
      at.operands.push_back(constrain({builder, operand.get()}, layouts.getTaken(operand)));
      at.needed.push_back(active.contains(operand.get()));
    }
    for (Value result : op->getResults())
      at.results.emplace_back(builder, result);
    for (auto [operand, part] : llvm::zip(op->getOperands(), differentiable.buildGradient(at)))
      if (part && active.contains(operand))
        accumulate(gradients[operand], constrain(part, layouts.getGiven(operand)));
    return success();
  }

  Block &body;
  dist::Layouts layouts;
  TensorBuilder builder;
  /// The floating-point values that depend on a parameter.
  DenseSet<Value> active;
  DenseMap<Value, Tensor> gradients;
  llvm::MapVector<StringRef, Tensor> parameters;
};

LogicalResult differentiate(ModuleOp module, ap::EntryOp train) {
  if (!train.getOps<ap::GradientOp>().empty())
    return train.emitOpError("already has gradients");
  for (ap::OutputOp output : train.getOps<ap::OutputOp>()) {
    if (output.getLabel() != "loss")
      continue;
    if (rankOf(output.getValue()) != 0 || !elementOf(output.getValue()).isFloat())
      return output.emitError() << "the loss must be a floating-point scalar, not "
                                << output.getValue().getType();
    return Differentiation(module, train).run(output);
  }
  return emitError(train.getLoc(),
                   "the program has no output named 'loss' to minimise; give the model its labels "
                   "or a loss function, or compile it without an optimizer");
}

struct BackwardPass : impl::BackwardPassBase<BackwardPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    ap::EntryOp train = ap::findEntry(module, ap::trainEntry);
    if (failed(requirePrimitives(module)) || (train && failed(differentiate(module, train))))
      signalPassFailure();
  }
};

} // namespace
} // namespace autopar
