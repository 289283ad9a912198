// RNN, GRU and LSTM, unrolled over the sequence.

#include "Import/Onnx/Node.h"

namespace autopar::onnx {

namespace {
/// One direction of a recurrent layer. Its matrices hold a block of rows for each gate.
struct Cell {
  Tensor getGate(const Tensor &gates, int64_t number) const {
    return gates.slice(1, number * width, width);
  }
  Tensor recur(const Tensor &x, int64_t first, int64_t count) const {
    Tensor y = dot(x, "bh", weight.slice(0, first * width, count * width), "gh", "bg");
    return y + bias.slice(0, first * width, count * width).broadcastTrailing(y.shape());
  }

  int64_t width;
  Tensor weight, bias;
  /// The hidden state, and an LSTM's memory.
  Tensors state;
};

/// Computes the next state, given the input's contribution to the gates.
using Advance = function_ref<Tensors(const Cell &, const Tensor &)>;
} // namespace

static Tensor logistic(const Tensor &x) { return x.map<ap::LogisticOp>(); }

/// Which of `choices` each direction applies. The first is the default.
static size_t chooseActivations(Node &node, ArrayRef<StringRef> choices) {
  const AttributeProto *given = node.find("activations", AttributeProto::STRINGS);
  std::string text = given ? llvm::join(given->strings(), " ") : choices.front().str();
  for (auto [number, choice] : llvm::enumerate(choices))
    if (text == choice || text == (choice + " " + choice).str())
      return number;
  refuse("the activations " + cite(text) + " are not supported");
}

static Tensor unroll(Node &node, int64_t gates, int states, Advance advance) {
  Tensor x = node.floats(0);
  require(x.rank() == 3 && node.floats(2).rank() == 3, "its input and weights need 3 dimensions");
  bool isBatchFirst = node.getFlag("layout");
  auto swapLeading = [&](const Tensor &y) { return isBatchFirst ? y.transpose({1, 0, 2}) : y; };
  x = swapLeading(x);
  StringRef direction = node.getChoice("direction", {"forward", "reverse", "bidirectional"});
  int64_t steps = x.shape()[0], batch = x.shape()[1], width = node.floats(2).shape()[2];
  int64_t ways = direction == "bidirectional" ? 2 : 1;
  require(node.getInt("hidden_size", width) == width, "hidden_size is not that of the weights");
  checkShape({steps, ways, batch, gates * width});
  node.entry.budget.spend(16 * steps * ways);

  auto getInput = [&](int number, ArrayRef<int64_t> shape) {
    checkShape(shape);
    if (!node.has(number) && number > 2)
      return Tensor::splat(node.builder, x.type().clone(shape), 0);
    requireElement(node.floats(number), x.element());
    requireShape(node.floats(number), shape, "input " + std::to_string(number));
    return node.floats(number);
  };
  auto row = [](const Tensor &y, int64_t at) {
    return y.slice(0, at, 1).reshape(y.shape().drop_front());
  };
  Tensor lengths;
  if (node.has(4)) {
    requireShape(node.indices(4), batch, "the list of lengths");
    lengths = node.indices(4).broadcastLeading({batch, width});
  }

  Tensors sequences;
  SmallVector<Tensors> lastStates(states);
  for (int64_t way = 0; way < ways; ++way) {
    Tensor biases = row(getInput(3, {ways, 2 * gates * width}), way);
    Cell cell{width, row(getInput(2, {ways, gates * width, width}), way),
              biases.slice(0, gates * width, gates * width)};
    for (int number = 0; number < states; ++number) {
      Dims shape = isBatchFirst ? Dims{batch, ways, width} : Dims{ways, batch, width};
      cell.state.push_back(row(swapLeading(getInput(5 + number, shape)), way));
    }
    Tensor driven =
        dot(x, "tbi", row(getInput(1, {ways, gates * width, x.shape()[2]}), way), "gi", "tbg");
    driven = driven + biases.slice(0, 0, gates * width).broadcastTrailing(driven.shape());

    Tensors outputs(steps);
    for (int64_t step = 0; step < steps; ++step) {
      int64_t time = way == 1 || direction == "reverse" ? steps - 1 - step : step;
      Tensors next = advance(cell, row(driven, time));
      Tensor output = next[0];
      if (lengths) {
        Tensor isInside = lengths.is(Predicate::Gt, static_cast<double>(time));
        output = where(isInside, output);
        for (auto [now, before] : llvm::zip_equal(next, cell.state))
          now = select(isInside, now, before);
      }
      cell.state = next;
      outputs[time] = output.reshape({1, 1, batch, width});
    }
    sequences.push_back(concat(outputs, 0));
    for (auto [all, last] : llvm::zip_equal(lastStates, cell.state))
      all.push_back(last.reshape({1, batch, width}));
  }
  for (int number = 0; number < states; ++number)
    node.setOutput(1 + number, swapLeading(concat(lastStates[number], 0)));
  Tensor y = concat(sequences, 1);
  return isBatchFirst ? y.transpose({2, 0, 1, 3}) : y;
}

static Tensor lowerRnn(Node &node) {
  bool isRelu = chooseActivations(node, {"Tanh", "Relu"}) == 1;
  return unroll(node, /*gates=*/1, /*states=*/1, [&](const Cell &cell, const Tensor &driven) {
    Tensor sum = driven + cell.recur(cell.state[0], 0, 1);
    return Tensors{isRelu ? sum.map<ap::ReluOp>() : sum.map<ap::TanhOp>()};
  });
}

static Tensor lowerGru(Node &node) {
  chooseActivations(node, {"Sigmoid Tanh"});
  bool resetsLast = node.getFlag("linear_before_reset");
  return unroll(node, /*gates=*/3, /*states=*/1, [&](const Cell &cell, const Tensor &driven) {
    const Tensor &hidden = cell.state[0];
    Tensor gates = logistic(driven.slice(1, 0, 2 * cell.width) + cell.recur(hidden, 0, 2));
    Tensor update = cell.getGate(gates, 0), reset = cell.getGate(gates, 1);
    Tensor past = resetsLast ? reset * cell.recur(hidden, 2, 1) : cell.recur(reset * hidden, 2, 1);
    Tensor candidate = (cell.getGate(driven, 2) + past).map<ap::TanhOp>();
    return Tensors{(1 - update) * candidate + update * hidden};
  });
}

static Tensor lowerLstm(Node &node) {
  chooseActivations(node, {"Sigmoid Tanh Tanh"});
  require(!node.getFlag("input_forget"), "input_forget is not supported");
  return unroll(node, /*gates=*/4, /*states=*/2, [](const Cell &cell, const Tensor &driven) {
    // The gates' order is input, output, forget and candidate.
    Tensor gates = driven + cell.recur(cell.state[0], 0, 4);
    Tensor memory = logistic(cell.getGate(gates, 2)) * cell.state[1] +
                    logistic(cell.getGate(gates, 0)) * cell.getGate(gates, 3).map<ap::TanhOp>();
    return Tensors{logistic(cell.getGate(gates, 1)) * memory.map<ap::TanhOp>(), memory};
  });
}

void addRecurrence(Lowerings &table) {
  table["RNN"] = lowerRnn;
  table["GRU"] = lowerGru;
  table["LSTM"] = lowerLstm;
}

} // namespace autopar::onnx
