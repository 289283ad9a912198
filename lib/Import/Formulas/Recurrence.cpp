#include "Recurrence.h"

#include "Shapes.h"

namespace autopar::importer {

static Tensor logistic(const Tensor &x) { return x.map<ap::LogisticOp>(); }

Tensor getRow(const Tensor &x, int64_t at) { return getPart(x, 0, at); }

Tensor runCell(Cell &cell, const Tensor &x, const Tensor &inputWeight, const Tensor &inputBias,
               const Tensor &lengths, bool reverses, Advance advance) {
  int64_t steps = x.shape()[0], batch = x.shape()[1];
  Tensor driven = dot(x, "tbi", inputWeight, "gi", "tbg");
  driven = driven + inputBias.broadcastTrailing(driven.shape());
  Tensor ends = lengths ? lengths.broadcastLeading({batch, cell.width}) : Tensor();
  Tensors outputs(steps);
  for (int64_t step = 0; step < steps; ++step) {
    int64_t time = reverses ? steps - 1 - step : step;
    Tensors next = advance(cell, getRow(driven, time));
    Tensor output = next[0];
    if (ends) {
      Tensor isInside = ends.is(Predicate::Gt, static_cast<double>(time));
      output = where(isInside, output);
      for (auto [now, before] : llvm::zip_equal(next, cell.state))
        now = select(isInside, now, before);
    }
    cell.state = next;
    outputs[time] = output.reshape({1, batch, cell.width});
  }
  return concat(outputs, 0);
}

Tensors advanceRnn(const Cell &cell, const Tensor &driven, bool isRelu) {
  Tensor sum = driven + cell.recur(cell.state[0], 0, 1);
  return {isRelu ? sum.map<ap::ReluOp>() : sum.map<ap::TanhOp>()};
}

Tensors advanceGru(const Cell &cell, const Tensor &driven, int64_t updateGate, bool resetsLast) {
  const Tensor &hidden = cell.state[0];
  Tensor gates = logistic(driven.slice(1, 0, 2 * cell.width) + cell.recur(hidden, 0, 2));
  Tensor update = cell.getGate(gates, updateGate), reset = cell.getGate(gates, 1 - updateGate);
  Tensor past = resetsLast ? reset * cell.recur(hidden, 2, 1) : cell.recur(reset * hidden, 2, 1);
  Tensor candidate = (cell.getGate(driven, 2) + past).map<ap::TanhOp>();
  return {(1 - update) * candidate + update * hidden};
}

Tensors advanceLstm(const Cell &cell, const Tensor &driven, LstmGates order) {
  Tensor gates = driven + cell.recur(cell.state[0], 0, 4);
  auto open = [&](int64_t gate, const Tensor &memory) {
    Tensor sum = cell.getGate(gates, gate);
    if (cell.peepholes)
      sum =
          sum +
          memory *
              cell.peepholes.slice(0, gate * cell.width, cell.width).broadcastTrailing(sum.shape());
    return logistic(sum);
  };
  const Tensor &past = cell.state[1];
  Tensor memory = open(order.forget, past) * past +
                  open(order.input, past) * cell.getGate(gates, order.candidate).map<ap::TanhOp>();
  return {open(order.output, memory) * memory.map<ap::TanhOp>(), memory};
}

} // namespace autopar::importer
