#ifndef AUTOPAR_LIB_TARGET_CUDA_TEAM_H
#define AUTOPAR_LIB_TARGET_CUDA_TEAM_H

#include "Target/Emit/Totals.h"

namespace autopar {

/// A kernel function under construction, whose threads work in teams. Every thread of a block must
/// reach what combines or waits.
class Team {
public:
  /// Adds the function to the module's gpu.module, and leaves the builder in its body. `size` is a
  /// power of two: at most a warp, or else `threads`. Counters have the integer type `counter`.
  Team(ImplicitLocOpBuilder &builder, ModuleOp module, StringRef symbol, size_t numArguments,
       int64_t threads, int64_t size, Type counter);

  Value getArgument(size_t number) const { return body->getArgument(number); }
  /// The team's number in the grid, and the thread's in the team.
  Value getNumber() const { return number; }
  Value getMember() const { return member; }

  /// Waits for the block, and sees what it has written.
  void wait() const;
  /// Combines the members' scalars, and gives all of them the result.
  Value combine(const Arithmetic &b, Combiner combiner, Value x);
  /// The sum of the earlier members' i64 values. The team must be the block.
  Value sumBefore(Value x);

private:
  Value combineInWarp(const Arithmetic &b, Combiner combiner, Value x, int64_t width) const;
  /// Shared memory, with an i64 for each thread.
  Value getShared();
  void share(Value bits, Value slot);
  Value getShared(Value slot);

  ImplicitLocOpBuilder &builder;
  Arithmetic index;
  int64_t size;
  Block *body;
  Value number, member, shared;
};

/// Emits `body` under a condition; a null one is true.
void emitIf(ImplicitLocOpBuilder &builder, Value condition, function_ref<void()> body);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_CUDA_TEAM_H
