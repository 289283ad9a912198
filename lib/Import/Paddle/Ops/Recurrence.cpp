// `rnn` is a whole SimpleRNN, GRU or LSTM, with all its layers and directions.

#include "Import/Formulas/Recurrence.h"
#include "Import/Formulas/Shapes.h"
#include "Random.h"

namespace autopar::paddle {

static Tensor lowerRnn(Node &node) {
  // Paddle keeps its generator's state in this operand.
  node.ignore("dropout_state input_size dropout_prob seed");
  StringRef mode = node.choice("mode", {"RNN_TANH", "RNN_RELU", "GRU", "LSTM"});
  Tensor x = node.floats("x");
  require(x.rank() == 3, "its input needs 3 dimensions");
  int64_t gates = mode == "LSTM"  ? 4
                  : mode == "GRU" ? 3
                                  : 1,
          ways = node.flag("is_bidirec") ? 2 : 1;
  int64_t layers = node.integer("num_layers", 1), width = node.integer("hidden_size"),
          batch = x.shape()[1];
  checkShape({x.shape()[0], layers, ways, batch, gates, width});
  Tensors weights = node.list("weight_list"), first = node.list("pre_state");
  int64_t cells = layers * ways;
  require(layers > 0 && width > 0 && std::ssize(weights) == 4 * cells &&
              first.size() == (mode == "LSTM" ? 2 : 1),
          "its weights and states do not fit its layers");
  node.entry.budget.spend(16 * x.shape()[0] * cells);
  auto check = [&](const Tensor &y, ArrayRef<int64_t> shape) {
    requireShape(y, shape, "a weight or a state");
    requireElement(y, x.element());
    return y;
  };
  Tensor lengths =
      node.has("sequence_length") ? reshapeTo(node.indices("sequence_length"), batch) : Tensor();
  auto advance = [&](const Cell &cell, const Tensor &driven) {
    if (mode == "LSTM")
      return advanceLstm(cell, driven, {.input = 0, .forget = 1, .candidate = 2, .output = 3});
    return mode == "GRU" ? advanceGru(cell, driven, /*updateGate=*/1, /*resetsLast=*/true)
                         : advanceRnn(cell, driven, mode == "RNN_RELU");
  };

  // The list has each cell's two matrices, and then each cell's two biases.
  SmallVector<Tensors> last(first.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    Tensors outputs;
    if (layer > 0)
      x = dropOut(node, x, "dropout_prob");
    for (int64_t number : dimRange(layer * ways, (layer + 1) * ways)) {
      Cell cell{width, check(weights[2 * number + 1], {gates * width, width}),
                check(weights[2 * (cells + number) + 1], gates * width)};
      for (const Tensor &state : first)
        cell.state.push_back(getRow(check(state, {cells, batch, width}), number));
      outputs.push_back(runCell(cell, x, check(weights[2 * number], {gates * width, x.shape()[2]}),
                                check(weights[2 * (cells + number)], gates * width), lengths,
                                /*reverses=*/number % ways == 1, advance));
      for (auto [all, own] : llvm::zip_equal(last, cell.state))
        all.push_back(own);
    }
    x = concat(outputs, 2);
  }
  node.setResult(2, llvm::map_to_vector<3>(last, [](const Tensors &all) { return stack(all, 0); }));
  return x;
}

void addRecurrence(Lowerings &table) {
  table["rnn"] = {"x pre_state weight_list sequence_length dropout_state", lowerRnn};
}

} // namespace autopar::paddle
