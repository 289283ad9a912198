#ifndef AUTOPAR_LIB_IMPORT_PADDLE_GRAPH_H
#define AUTOPAR_LIB_IMPORT_PADDLE_GRAPH_H

// A saved program of either format, in the words of PIR, the newer one.

#include "Import/Array.h"

#include <deque>
#include <map>
#include <set>

namespace autopar::paddle {

using namespace importer;

/// The number of a variable. It holds a tensor or a list of them, and ops may assign it anew.
using Variable = int;
using Variables = SmallVector<Variable, 1>;

/// An operand or an attribute. Paddle's versions move arguments between the two, so lowerings ask
/// for both by name.
struct Argument {
  Variables variables;
  std::vector<Number> numbers;
  std::optional<std::string> text;
};

/// What `shard_tensor` or `reshard` asks for.
struct Placement {
  std::vector<std::string> axisNames;
  Dims axisSizes, ranks;
  /// The mesh axes that split each dimension of the tensor.
  std::vector<Dims> dims;
  bool isPartial = false;
};

struct Op {
  /// PIR's name, and the file's.
  std::string name, savedName;
  std::map<std::string, Argument, std::less<>> arguments;
  /// A result that is a list may go to one variable, or to one for each tensor.
  SmallVector<Variables, 1> results;
  SmallVector<bool> stopsGradient;
  /// Positions in Graph::bodies.
  SmallVector<size_t, 2> bodies;
  std::shared_ptr<const Placement> placement;
  std::string module, file;
  unsigned line = 0;
  /// In evaluation, the op gives this variable's value instead of its own.
  std::optional<Variable> bypass;
};

struct Body {
  Variables arguments;
  std::vector<Op> ops;
};

struct Weight {
  RankedTensorType type;
  Variable variable = 0;
  ap::GlobalKind kind = ap::GlobalKind::Parameter;
  /// Its key in the layer's state dictionary, if a file gives that.
  std::string key;
  std::shared_ptr<const Placement> placement;
  StringRef bytes;
};

/// An input or an output. An input's size is negative where it is symbolic.
struct Port {
  std::string name;
  Variable variable = 0;
  Type element;
  Dims shape;
};

struct Graph {
  Variable addVariable() { return countVariables++; }
  /// Refuses a name that is taken or cannot be a tensor's.
  Weight &addWeight(const std::string &name, RankedTensorType type, Variable variable);
  /// Ends the program before its op `end`, where the backward pass starts.
  void keepForward(size_t end, Variable loss);

  /// The first is the program's own, and the others are branches and loops.
  std::deque<Body> bodies;
  /// In the order of the records of a .pdiparams file.
  std::map<std::string, Weight> weights;
  std::vector<Port> inputs, outputs;
  std::set<std::string> warnings;
  int countVariables = 0;
  bool isLegacy = false;
  /// A few gradients and roundings differ before Paddle 3.
  bool isFromPaddle2 = false;
};

/// Both throw Error.
Graph readPir(StringRef bytes, MLIRContext *context);
Graph readLegacy(StringRef bytes, MLIRContext *context);

/// Settles what the file only implies: outputs, statistics, and the ends of dropout layers.
void prepare(Graph &graph);
/// Sets `bypass`, and returns false if random numbers remain that evaluation would draw.
bool bypassDropouts(std::vector<Op> &ops);

/// Element types, by PIR's name or by the code in protobuf messages.
Type getElementType(MLIRContext *context, StringRef name);
Type getElementType(MLIRContext *context, int64_t code);
int getElementCode(Type element);
/// Refuses a number that is no int64.
int64_t toInteger(Number value);

} // namespace autopar::paddle

#endif // AUTOPAR_LIB_IMPORT_PADDLE_GRAPH_H
