#ifndef AUTOPAR_LIB_IMPORT_FORMULAS_RECURRENCE_H
#define AUTOPAR_LIB_IMPORT_FORMULAS_RECURRENCE_H

// Recurrent layers, unrolled over the sequence.

#include "Import/Support.h"

namespace autopar::importer {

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
  /// Null, or the weights by which the gates of an LSTM see its memory, in the order of the gates.
  Tensor peepholes;
};

/// Computes the next state, given the input's contribution to the gates.
using Advance = function_ref<Tensors(const Cell &, const Tensor &)>;

/// The element `at` of the first dimension.
Tensor getRow(const Tensor &x, int64_t at);

/// Runs over `x` of [time, batch, input], leaves the last state in `cell`, and returns
/// [time, batch, width]. Past a sample's length, if given, the state stays and the output is 0.
Tensor runCell(Cell &cell, const Tensor &x, const Tensor &inputWeight, const Tensor &inputBias,
               const Tensor &lengths, bool reverses, Advance advance);

Tensors advanceRnn(const Cell &cell, const Tensor &driven, bool isRelu);
/// The first two gates are the update gate and the reset gate, in either order.
Tensors advanceGru(const Cell &cell, const Tensor &driven, int64_t updateGate, bool resetsLast);
struct LstmGates {
  int64_t input, forget, candidate, output;
};
Tensors advanceLstm(const Cell &cell, const Tensor &driven, LstmGates order);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_FORMULAS_RECURRENCE_H
