#ifndef AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_WEIGHTDECAY_H
#define AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_WEIGHTDECAY_H

#include "autopar/Dialect/Ops.h"
#include "autopar/Support/Text.h"
#include "autopar/strategy.pb.h"

namespace autopar {

inline bool matchesName(const std::string &pattern, ap::GlobalOp global) {
  return llvm::any_of(global.getUserNames(),
                      [&](const std::string &name) { return matchesPattern(pattern, name); });
}

/// 0 for a parameter that `no_decay` names.
inline double getWeightDecay(const proto::Optimizer &options, ap::GlobalOp parameter) {
  auto spares = [&](const std::string &pattern) { return matchesName(pattern, parameter); };
  return llvm::any_of(options.no_decay(), spares) ? 0 : options.weight_decay();
}

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_TRAINING_OPTIMIZER_WEIGHTDECAY_H
