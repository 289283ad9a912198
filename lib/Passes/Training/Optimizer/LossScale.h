#ifndef AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_LOSSSCALE_H
#define AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_LOSSSCALE_H

#include "autopar/Dialect/Ops.h"
#include "autopar/strategy.pb.h"

namespace autopar {

/// The factor by which the loss is multiplied, so that small f16 gradients do not vanish.
class LossScale {
public:
  LossScale(SymbolTable &symbols, const proto::Amp &options) : symbols(symbols), options(options) {}

  bool isOn() const { return options.has_init_loss_scaling(); }
  /// An f64 scalar.
  Tensor read(TensorBuilder &builder) const;
  /// Writes the scale that follows an update, and returns it.
  Tensor advance(const Tensor &isFinite) const;

private:
  ap::GlobalOp getCounter(TensorBuilder &builder, StringRef name, Type element) const;

  SymbolTable &symbols;
  const proto::Amp &options;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_LOSSSCALE_H
