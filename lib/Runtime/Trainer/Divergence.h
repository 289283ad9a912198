#ifndef AUTOPAR_LIB_RUNTIME_TRAINER_DIVERGENCE_H
#define AUTOPAR_LIB_RUNTIME_TRAINER_DIVERGENCE_H

#include "Replicas.h"
#include "autopar/Runtime/Trainer.h"

namespace autopar {

/// Tells the infinities and NaNs that training has made from those that a model starts with, such
/// as a mask's. All processes make these calls, and get the same answer.
class DivergenceCheck {
public:
  /// Accepts what the given or loaded weights hold. If `isTrusted`, a parameter may keep as many
  /// NaNs as it has, unless it has no finite element, as after a run that diverged. A checkpoint
  /// whose save did not look for divergence is not trusted, so its parameters' NaNs count as that.
  void accept(LocalRanks &ranks, bool isTrusted);
  /// Such as "the weight 'w' holds a NaN", or "" if all is well.
  std::string find(LocalRanks &ranks, StateScope scope) const;
  /// Throws Error, ending in `consequence`, if `find` finds anything.
  void require(LocalRanks &ranks, StateScope scope, std::string_view consequence) const;

private:
  struct Allowance {
    /// Over all ranks.
    uint64_t nans = 0;
    bool hasInfinities = false;
  };

  /// By each of a weight's names.
  std::map<std::string, Allowance> allowances;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_TRAINER_DIVERGENCE_H
