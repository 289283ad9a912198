#ifndef AUTOPAR_LIB_TARGET_EMIT_ITERATION_H
#define AUTOPAR_LIB_TARGET_EMIT_ITERATION_H

#include "autopar/Analysis/Kernel.h"

namespace autopar {

/// What is known of the memory of one of a kernel's arguments.
struct ArgumentFacts {
  /// The bytes that its address is a multiple of.
  int64_t alignment;
  /// Whether nothing writes it while the kernel runs.
  bool isConstant = false;
};

/// The values of a stage's nodes at one place in its loop nest. A node that depends on the vector
/// loop is a vector; all others are scalars. Copying it opens a scope.
class Iteration {
public:
  /// `getArgument` gives a tensor's address, and `parameters` that of the kernel's parameters. A
  /// GPU gives `facts` about the tensors, and then the vector loop's counter must be a multiple of
  /// the lanes.
  Iteration(ImplicitLocOpBuilder &builder, const Stage &stage, size_t numLoops,
            function_ref<Value(int64_t)> getArgument, Value parameters,
            ArrayRef<ArgumentFacts> facts = {})
      : builder(builder), stage(stage), getArgument(getArgument), parameters(parameters),
        facts(facts), counters(numLoops), values(stage.nodes.size()) {}

  /// Sets a loop's counter. With several `width`, it is the first of that many consecutive values.
  void enter(int loop, Value counter, int64_t width = 1);
  /// Gives a node a value that the caller has computed.
  void bind(NodeId node, Value value) { values[node] = value; }
  /// Emits the nodes whose loops have all been entered, so that each is outside the loops it does
  /// not depend on.
  void emitReadyNodes();
  /// The value of a form that is the same in all lanes. Emits only the nodes that it needs.
  Value evaluate(const Linear &form);

  int64_t getLanes() const { return lanes; }
  /// The node's value, which is a scalar if it is the same in all lanes.
  Value getUnspread(NodeId node) const { return values[node]; }
  /// The node's value in every lane.
  Value get(NodeId node) const { return spread(values[node], lanes); }
  Value load(Type element, int64_t argument, const Linear &offset, NodeId guard,
             int64_t width) const;
  void store(Type element, const Store &store, Value value) const;

private:
  Value spread(Value value, int64_t width) const;
  bool isReady(const Linear &form) const;
  /// `lanes` if it differs between the lanes, else 1.
  int64_t getWidth(const Linear &form) const;
  int64_t getWidth(const Node &node) const;
  /// The part of the form that is the same in all lanes; in lane 0, all of it but its vector nodes.
  Value emitBase(const Linear &form) const;
  Value emitIndex(const Linear &form, int64_t width) const;
  bool isContiguous(const Linear &form) const;
  /// Whether the form's lanes lie in one aligned stretch of as many numbers.
  bool isAligned(const Linear &form) const;
  Value getAddress(Type memory, int64_t argument, Value offset) const;
  uint32_t getAlignment(Type element, int64_t argument, const Linear &offset, int64_t width) const;
  Value emit(const Node &node) const;
  void require(NodeId node);

  ImplicitLocOpBuilder &builder;
  const Stage &stage;
  function_ref<Value(int64_t)> getArgument;
  Value parameters;
  ArrayRef<ArgumentFacts> facts;
  std::vector<Value> counters, values;
  int vectorLoop = noLoop;
  int64_t lanes = 1;
};

/// For each node, whether it changes along the loop.
std::vector<bool> findVarying(const Stage &stage, int loop);
/// Instructions per element with `loop` across the lanes. An access that is neither contiguous nor
/// the same in all lanes takes one for each.
double getVectorCost(const Stage &stage, int loop, int64_t lanes);
/// The iterations of a scan or a scatter depend on each other in order; a reduction's need not.
bool mayReorder(const Stage &stage);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_EMIT_ITERATION_H
