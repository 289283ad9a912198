#ifndef AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_UPDATE_H
#define AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_UPDATE_H

#include "LossScale.h"
#include "State.h"
#include "autopar/Dialect/Dist.h"

namespace autopar {

/// Replaces an entry's gradients by one optimizer step at its end. Scalar factors are computed in
/// f64.
class Update {
public:
  /// `rate` is the learning rate's argument, which the first update adds.
  Update(ap::EntryOp entry, const proto::Strategy &strategy, SymbolTable &symbols,
         ap::GlobalOp &rate);
  /// `modelWrites` are those of @train. If that is this entry, the update takes them over.
  void run(ArrayRef<ap::WriteOp> modelWrites);

private:
  /// A parameter in its update layout, and the direction that it moves against.
  struct Parameter {
    ap::GlobalOp global;
    Tensor gradient;
    bool isDirection;
    /// What the model has written to it in this entry, if anything.
    Tensor written;
    ap::GlobalOp master;
    /// What the update starts from, in at least 32 bits.
    Tensor weight;
    /// For Adam and LAMB: the moments, and the scalar factors that correct their bias.
    Tensor mean, square, meanCorrection, deviationCorrection;
    /// For LAMB: the sums of the squares of the weight and of its direction.
    std::array<Tensor, 2> squaredNorms;
  };

  void take(ap::GradientOp op);
  void unscale();
  void clip();
  void takeModelWrite(ap::WriteOp op);
  void countUpdate(Parameter &parameter);
  void advanceMoments(Parameter &parameter);
  Tensor getAdamDirection(const Parameter &parameter, const Tensor &mean,
                          const Tensor &square) const;
  Tensor getNewWeight(Parameter &parameter);
  void writeWeight(Parameter &parameter);

  /// The sum of `term` over the elements of all gradients.
  Tensor sumOverGradients(function_ref<Tensor(const Tensor &)> term);
  Tensor readLearningRate();
  /// Writes `next` of the state's old value, and returns what is written.
  Tensor advance(const Parameter &parameter, Slot slot, function_ref<Tensor(const Tensor &)> next);
  /// `x`, a value of the parameter, in its update layout.
  Tensor toUpdateLayout(const Parameter &parameter, const Tensor &x);
  /// What a weight or buffer holds after a skipped update.
  Tensor readFallback(ap::GlobalOp global);
  /// Writes `value` unless the update is skipped, and returns what is written.
  Tensor write(ap::GlobalOp global, const Tensor &old, const Tensor &value);
  void locate(const Parameter &parameter);

  const proto::Strategy &strategy;
  const proto::Optimizer &options;
  SymbolTable &symbols;
  ap::GlobalOp &rate;
  dist::Layouts layouts;
  TensorBuilder builder;
  SmallVector<Parameter, 0> parameters;
  Tensor lr, isFinite;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_UPDATE_H
