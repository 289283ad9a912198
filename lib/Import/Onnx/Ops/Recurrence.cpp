// RNN, GRU and LSTM, unrolled over the sequence.

#include "Import/Formulas/Recurrence.h"
#include "Import/Onnx/Node.h"

namespace autopar::onnx {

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
  Tensor lengths;
  if (node.has(4)) {
    requireShape(node.indices(4), batch, "the list of lengths");
    lengths = node.indices(4);
  }

  Tensors sequences;
  SmallVector<Tensors> lastStates(states);
  for (int64_t way = 0; way < ways; ++way) {
    Tensor biases = getRow(getInput(3, {ways, 2 * gates * width}), way);
    Cell cell{width, getRow(getInput(2, {ways, gates * width, width}), way),
              biases.slice(0, gates * width, gates * width)};
    for (int number = 0; number < states; ++number) {
      Dims shape = isBatchFirst ? Dims{batch, ways, width} : Dims{ways, batch, width};
      cell.state.push_back(getRow(swapLeading(getInput(5 + number, shape)), way));
    }
    if (states == 2 && node.has(7))
      cell.peepholes = getRow(getInput(7, {ways, 3 * width}), way);
    Tensor weight = getRow(getInput(1, {ways, gates * width, x.shape()[2]}), way);
    Tensor outputs = runCell(cell, x, weight, biases.slice(0, 0, gates * width), lengths,
                             way == 1 || direction == "reverse", advance);
    sequences.push_back(outputs.reshape({steps, 1, batch, width}));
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
    return advanceRnn(cell, driven, isRelu);
  });
}

static Tensor lowerGru(Node &node) {
  chooseActivations(node, {"Sigmoid Tanh"});
  bool resetsLast = node.getFlag("linear_before_reset");
  return unroll(node, /*gates=*/3, /*states=*/1, [&](const Cell &cell, const Tensor &driven) {
    return advanceGru(cell, driven, /*updateGate=*/0, resetsLast);
  });
}

static Tensor lowerLstm(Node &node) {
  chooseActivations(node, {"Sigmoid Tanh Tanh"});
  require(!node.getFlag("input_forget"), "input_forget is not supported");
  return unroll(node, /*gates=*/4, /*states=*/2, [](const Cell &cell, const Tensor &driven) {
    return advanceLstm(cell, driven, {.input = 0, .forget = 2, .candidate = 3, .output = 1});
  });
}

void addRecurrence(Lowerings &table) {
  table["RNN"] = lowerRnn;
  table["GRU"] = lowerGru;
  table["LSTM"] = lowerLstm;
}

} // namespace autopar::onnx
