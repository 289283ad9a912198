#ifndef AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_UPDATE_H
#define AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_UPDATE_H

#include "LossScale.h"
#include "State.h"
#include "autopar/Dialect/Dist.h"
#include "llvm/ADT/MapVector.h"

namespace autopar {

/// One optimizer step at the end of an entry, in the place of its gradients. This is what all
/// optimizers share: unscaling, clipping, masters, and writes that an overflow skips.
class Update {
public:
  /// A weight or buffer that the update may change. Its values are in its update layout, and in at
  /// least 32 bits.
  struct Parameter {
    ap::GlobalOp global;
    /// Null if it gets none.
    Tensor gradient;
    /// Whether the gradient already includes momentum and weight decay.
    bool isDirection = false;
    /// What the model has written to it in this entry, if anything.
    Tensor written;
  };
  using Parameters = llvm::MapVector<ap::GlobalOp, Parameter>;

  /// Takes the entry's gradients.
  Update(ap::EntryOp entry, const proto::Strategy &strategy, SymbolTable &symbols);

  Parameters &getParameters() { return parameters; }
  /// Unscales and clips the gradients. `modelWrites` are those of @train. If that is this entry,
  /// the update takes them over.
  void prepare(ArrayRef<ap::WriteOp> modelWrites);

  /// An f64 scalar that the call passes.
  Tensor readArgument(StringRef name, double byDefault);
  Tensor readLearningRate() { return readArgument("lr", strategy.optimizer().lr()); }
  Tensor readWeight(const Parameter &parameter);
  void writeWeight(const Parameter &parameter, const Tensor &value);
  /// The state `owner.key`, which the first call adds. Without an owner its name is `key`.
  ap::GlobalOp getState(ap::GlobalOp owner, StringRef key, RankedTensorType type);
  /// Writes `value` unless the update is skipped, and returns what is written.
  Tensor write(ap::GlobalOp global, const Tensor &value);

  /// The result of a matmul in the update of `owner`, split over the axes that split that. The
  /// next matmul is then divided too, although this one's result may be a full sum on every rank.
  Tensor divide(ap::GlobalOp owner, const Tensor &result);

  TensorBuilder &getBuilder() { return builder; }

private:
  void take(ap::GradientOp op);
  void unscale();
  void clip();
  void takeModelWrite(ap::WriteOp op);
  /// The sum of `term` over the elements of all gradients, in f64.
  Tensor sumOverGradients(function_ref<Tensor(const Tensor &)> term);
  void scaleGradients(const Tensor &factor);
  ap::GlobalOp findMaster(const Parameter &parameter);
  /// `x`, a value of the parameter, in its update layout.
  Tensor toUpdateLayout(const Parameter &parameter, const Tensor &x);
  /// What a weight or buffer holds after a skipped update.
  Tensor readFallback(ap::GlobalOp global);
  Tensor write(ap::GlobalOp global, const Tensor &old, const Tensor &value);

  const proto::Strategy &strategy;
  SymbolTable &symbols;
  dist::Layouts layouts;
  TensorBuilder builder;
  Parameters parameters;
  Tensor isFinite;
};

/// A scalar, in the type and shape of `like`.
inline Tensor spread(const Tensor &scalar, const Tensor &like) {
  return scalar.to(like.element()).broadcast(like.shape(), {});
}

/// Updates each parameter by the formula of its group in the strategy.
void applyFormulas(Update &update, const proto::Optimizer &options);

/// Makes the update's parameters those that the program's own optimizer uses.
LogicalResult chooseParameters(Update &update, ap::OptimizerOp optimizer,
                               const SymbolTable &symbols);
/// Updates them by a copy of that optimizer.
void applyProgram(Update &update, ap::OptimizerOp optimizer, const SymbolTable &symbols);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_UPDATE_H
