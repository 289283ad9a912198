#ifndef AUTOPAR_LIB_PASSES_OPTIMIZER_UPDATE_H
#define AUTOPAR_LIB_PASSES_OPTIMIZER_UPDATE_H

#include "LossScale.h"
#include "autopar/Dialect/Dist.h"

namespace autopar {

/// The globals that the optimizer adds, each once, however many entries update.
using OptimizerState = llvm::StringMap<ap::GlobalOp>;

/// Replaces an entry's gradients by one optimizer step at its end. Factors that are the same for
/// all parameters are computed once, in f64.
class Update {
public:
  Update(ap::EntryOp entry, const proto::Strategy &strategy, SymbolTable &symbols,
         OptimizerState &state);
  void run();

private:
  /// A parameter in its update layout, and the direction that it moves against.
  struct Parameter {
    ap::GlobalOp global;
    Tensor gradient;
    bool isDirection;
    Tensor weight;
    /// For Adam and LAMB.
    Tensor mean, square;
    /// For LAMB: the sums of the squares of the weight and of its direction.
    std::array<Tensor, 2> squaredNorms;
  };

  void take(ap::GradientOp op);
  void unscale();
  void clip();
  void prepareAdam();
  void advanceMoments(Parameter &parameter);
  Tensor getAdamDirection(const Parameter &parameter, const Tensor &mean,
                          const Tensor &square) const;
  Tensor getNewWeight(Parameter &parameter);

  /// The sum of `term` over the elements of all gradients.
  Tensor sumOverGradients(function_ref<Tensor(const Tensor &)> term);
  ap::GlobalOp getScalar(StringRef name, ap::GlobalKind kind, Type element);
  ap::GlobalOp getState(const Parameter &parameter, StringRef suffix);
  /// Writes `value` unless the update is skipped, and returns what is written.
  Tensor write(ap::GlobalOp global, const Tensor &old, const Tensor &value);
  void locate(const Parameter &parameter);

  const proto::Strategy &strategy;
  const proto::Optimizer &options;
  SymbolTable &symbols;
  OptimizerState &state;
  dist::Layouts layouts;
  TensorBuilder builder;
  SmallVector<Parameter, 0> parameters;
  Tensor lr, isFinite, meanCorrection, deviationCorrection;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_OPTIMIZER_UPDATE_H
