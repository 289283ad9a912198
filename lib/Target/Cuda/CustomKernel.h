#ifndef AUTOPAR_LIB_TARGET_CUDA_CUSTOMKERNEL_H
#define AUTOPAR_LIB_TARGET_CUDA_CUSTOMKERNEL_H

#include "Launches.h"
#include "Team.h"

namespace autopar {

/// An i64 in a kernel, with operators. Division is unsigned.
class KernelIndex {
public:
  KernelIndex(const Arithmetic &b, Value value) : b(&b), value(value) {}
  operator Value() const { return value; }

  KernelIndex operator+(Value other) const;
  KernelIndex operator-(Value other) const;
  KernelIndex operator+(int64_t number) const { return *this + b->integer(number); }
  KernelIndex operator*(int64_t number) const;
  KernelIndex operator/(int64_t number) const;
  KernelIndex operator%(int64_t number) const;
  KernelIndex atMost(Value other) const { return {*b, b->combine(Combiner::Min, value, other)}; }
  KernelIndex atLeast(Value other) const { return {*b, b->combine(Combiner::Max, value, other)}; }
  Value is(Predicate predicate, Value other) const { return b->compare(predicate, value, other); }
  /// Whether 0 <= this < `end`.
  Value isBelow(Value end) const;

private:
  const Arithmetic *b;
  Value value;
};

class CustomKernelBuilder;

/// A kernel that is written by hand, since its loops end where memory says. Teams take its tasks in
/// turn. So the grid is small, and a launch without work ends at once.
struct CustomKernel {
  /// Equal for two kernels only if they have the same code.
  std::string key;
  /// The threads of a team: 1, a warp or a block.
  int64_t team;
  /// The most tasks that a launch has.
  int64_t tasks;
  std::function<void(CustomKernelBuilder &)> build;
  /// How many of its first arguments it only reads.
  size_t numInputs = 0;

  int64_t getNumThreads() const;
  int64_t getNumBlocks() const;
};

class CustomKernelBuilder {
public:
  /// Adds the kernel's function to the module. `facts` are those of its arguments.
  CustomKernelBuilder(ModuleOp module, StringRef symbol, const CustomKernel &kernel,
                      ArrayRef<ArgumentFacts> facts);

  KernelIndex wrap(Value value) const { return {index, value}; }
  KernelIndex integer(int64_t number) const { return wrap(index.integer(number)); }
  KernelIndex select(Value condition, Value onTrue, Value onFalse) const {
    return wrap(index.select(condition, onTrue, onFalse));
  }
  KernelIndex getMember() const { return wrap(team.getMember()); }
  KernelIndex getAddress(size_t argument) const;

  /// These access the lanes of `b` in an array of its element. `offset` is a multiple of the lanes.
  Value load(const Arithmetic &b, size_t argument, Value offset) const;
  void store(const Arithmetic &b, size_t argument, Value offset, Value value) const;
  /// The same for one element of an array of i32.
  KernelIndex loadWord(size_t argument, Value offset) const;
  void storeWord(size_t argument, Value offset, Value value) const;

  /// Runs the team's share of the tasks below `count`.
  void forEachTask(Value count, function_ref<void(KernelIndex)> body);
  /// A loop that carries one value, and returns its last.
  Value fold(Value begin, Value end, int64_t step, Value initial,
             function_ref<Value(KernelIndex, Value)> body);
  /// What `body` gives if the condition holds, and else `otherwise`.
  Value computeIf(Value condition, Value otherwise, function_ref<Value()> body);

  ImplicitLocOpBuilder builder;
  Arithmetic index;
  Values arguments;
  Team team;

private:
  int64_t numTeams;
  ArrayRef<ArgumentFacts> facts;
};

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_CUDA_CUSTOMKERNEL_H
