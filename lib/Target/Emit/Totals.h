#ifndef AUTOPAR_LIB_TARGET_EMIT_TOTALS_H
#define AUTOPAR_LIB_TARGET_EMIT_TOTALS_H

#include "Iteration.h"

namespace autopar {

using Values = SmallVector<Value>;

/// A loop that carries values from one iteration to the next, and returns the last ones.
Values emitFor(ImplicitLocOpBuilder &builder, Value begin, Value end, int64_t step,
               const Values &initial, function_ref<Values(Value, Values)> body);

/// A stage's stores. Each carries a total through the sequential loops; LLVM drops the unused ones.
class Totals {
public:
  /// One lane adds up `terms` values in a row.
  Totals(ImplicitLocOpBuilder &builder, const Stage &stage, int64_t terms)
      : builder(builder), stage(stage), terms(terms) {}

  /// What a store's total is computed in.
  Arithmetic getArithmetic(const Store &store, int64_t lanes) const;
  Values getIdentities(int64_t lanes) const;
  /// Does one iteration's stores, and returns the totals after it.
  Values emitBody(const Iteration &at, Values totals) const;
  /// Combines the lanes of each of `vectors` into the scalar in `totals`.
  void foldLanes(Values &totals, const Values &vectors) const;
  /// Stores the totals of the reductions.
  void store(const Iteration &at, const Values &totals) const;

private:
  void storeTotal(const Iteration &at, const Store &store, Value total) const;

  ImplicitLocOpBuilder &builder;
  const Stage &stage;
  int64_t terms;
};

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_EMIT_TOTALS_H
