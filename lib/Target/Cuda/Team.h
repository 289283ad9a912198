#ifndef AUTOPAR_LIB_TARGET_CUDA_TEAM_H
#define AUTOPAR_LIB_TARGET_CUDA_TEAM_H

#include "Launches.h"
#include "Target/Emit/Totals.h"

namespace autopar {

/// Adds a function to the module's gpu.module, and leaves the builder in its body. Returns its
/// arguments, which are addresses.
Values addKernelFunction(ImplicitLocOpBuilder &builder, ModuleOp module, StringRef symbol,
                         size_t numArguments, int64_t threads);
/// The same for a function whose one parameter is an array of addresses.
Value addPackedKernelFunction(ImplicitLocOpBuilder &builder, ModuleOp module, StringRef symbol,
                              int64_t numAddresses, int64_t threads);
/// The running block's number in the grid.
Value getBlockNumber(ImplicitLocOpBuilder &builder, Type counter);

/// The threads of the function that a builder is in, as they work in teams. Every thread of a block
/// must reach what combines or waits.
class Team {
public:
  /// `size` is a power of two: at most a warp, or else the block. Counters have the integer type of
  /// `block`, which is the block's number.
  Team(ImplicitLocOpBuilder &builder, int64_t size, Value block);

  /// The arithmetic of counters.
  const Arithmetic &getIndex() const { return index; }
  Value widen(Value counter) const;
  Value getBlock() const { return block; }
  /// The team's number in the grid, and the thread's in the team.
  Value getNumber() const { return number; }
  Value getMember() const { return member; }
  /// Sets the counters of `loops` to those of their `step`-th step.
  void enter(Iteration &at, const Kernel &kernel, ArrayRef<int> loops, const TeamStage &stage,
             Value step) const;

  /// Waits for the block, and sees what it has written.
  void wait() const;
  /// Combines the members' scalars, and gives all of them the result.
  Value combine(const Arithmetic &b, Combiner combiner, Value x);
  /// The sum of the earlier members' i64 values. The team must be the block.
  Value sumBefore(Value x);
  /// The members' lanes form a row, whose scalars `b` computes on. This combines the rows of the
  /// block's teams, and has one thread `take` each position of the result, with its value.
  void combineTeams(const Arithmetic &b, Combiner combiner, Value lanes,
                    function_ref<void(Value, Value)> take);

private:
  Value combineInWarp(const Arithmetic &b, Combiner combiner, Value x, int64_t width) const;
  /// Shared memory with `count` integers of this `width` for each thread. All teams in a function
  /// get the same.
  Value getShared(unsigned width = 64, int64_t count = 1) const;
  void share(Value array, Value bits, Value slot) const;
  Value fetch(Value array, Value slot) const;

  ImplicitLocOpBuilder &builder;
  Arithmetic index;
  Operation *function;
  int64_t size, threads;
  Value block, thread, number, member;
};

/// Emits `body` under a condition; a null one is true.
void emitIf(ImplicitLocOpBuilder &builder, Value condition, function_ref<void()> body);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_CUDA_TEAM_H
