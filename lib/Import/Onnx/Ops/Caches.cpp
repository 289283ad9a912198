// The ops of sequence models that take their state from earlier tokens, and return it.

#include "Import/Formulas/Indexing.h"
#include "Import/Formulas/Shapes.h"
#include "Import/Formulas/Windows.h"
#include "Import/Onnx/Node.h"

#include <cmath>

namespace autopar::onnx {

/// The recurrence is unrolled. A head's state is a matrix from keys to values.
static Tensor lowerLinearAttention(Node &node) {
  Tensor first = node.floats(0);
  require(first.rank() == 3, "its inputs need 3 dimensions");
  int64_t batch = first.shape()[0], steps = first.shape()[1];
  int64_t queryHeads = node.getInt("q_num_heads"), keyHeads = node.getInt("kv_num_heads");
  int64_t heads = node.getInt("v_num_heads", 0);
  require(keyHeads > 0 && queryHeads > 0 && queryHeads % keyHeads == 0 && heads >= 0 &&
              (heads == 0 || (queryHeads == keyHeads && heads % keyHeads == 0)),
          "its numbers of heads do not fit each other");
  heads = heads == 0 ? keyHeads : heads;
  // This is only a hint on how to compute.
  node.getInt("chunk_size", 0);
  node.entry.budget.spend(16 * steps);

  // Gives [batch, step, head, width], from an input that has `own` heads.
  auto getHeads = [&](int number, int64_t own, int64_t wanted) {
    Tensor x = node.floats(number).widened();
    if (x.rank() != 3 || x.shape().drop_back() != first.shape().drop_back() ||
        x.shape()[2] % own != 0)
      refuse("the shape " + show(x.shape()) + " of input " + Twine(number) + " does not fit");
    x = x.to(getAccumulatorType(first.element()));
    return repeatEach(x.reshape({batch, steps, own, x.shape()[2] / own}), 2, wanted / own);
  };
  Tensor value = getHeads(2, heads, heads), key = getHeads(1, keyHeads, heads);
  int64_t outputHeads = std::max(heads, queryHeads), width = key.shape()[3];
  Tensor query = getHeads(0, queryHeads, outputHeads);
  require(query.shape()[3] == width, "its queries and keys differ in width");
  StringRef rule = node.getChoice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  Tensor decay, rate;
  if (rule.starts_with("gated"))
    decay = stretch(getHeads(4, heads, heads).map<ap::ExpOp>(), key.shape());
  if (rule.ends_with("delta")) {
    rate = getHeads(5, 1, 1);
    rate = stretch(rate.reshape({batch, steps, rate.shape()[3], 1}), value.shape());
  }

  Dims shape{batch, heads, width, value.shape()[3]};
  checkShape(shape);
  Tensor past =
      node.has(3) ? node.floats(3) : Tensor::splat(node.builder, first.type().clone(shape), 0);
  requireShape(past, shape, "the past state");
  Tensor state = past.to(key.element());
  auto read = [](const Tensor &matrices, const Tensor &vectors) {
    return (matrices * vectors.broadcastLeading(matrices.shape())).sum(2);
  };
  Tensors outputs, states;
  for (int64_t step = 0; step < steps; ++step) {
    auto now = [&](const Tensor &x) { return getPart(x, 1, step); };
    if (decay)
      state = state * now(decay).broadcastLeading(shape);
    Tensor update = rate ? now(rate) * (now(value) - read(state, now(key))) : now(value);
    state = state + now(key).broadcastLeading(shape) * spread(update, shape, 2);
    states.push_back(state);
    outputs.push_back(read(repeatEach(state, 1, outputHeads / heads), now(query)));
  }
  node.setOutput(1, state.to(past.element()));
  if (node.isUsed(2))
    node.setOutput(2, stack(states, 1).to(past.element()));
  double scale = node.getFloat("scale", 0);
  return (stack(outputs, 1) * (scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(width))))
      .reshape({batch, steps, outputHeads * shape[3]})
      .to(first.element());
}

static Tensor lowerCausalConv(Node &node) {
  Tensor x = checkImages(node.floats(0)), weight = node.floats(1);
  require(x.rank() == 3, "its input needs 3 dimensions");
  int64_t channels = x.shape()[1], length = x.shape()[2];
  requireShape(weight, {channels, 1, weight.shape().empty() ? 1 : weight.shape().back()},
               "the weight");
  Window window{{},  checkExtents("the kernel", {weight.shape()[2]}, 1, 1),
                {1}, checkExtents("dilation", {node.getInt("dilation", 1)}, 1, 1),
                {0}, {0}};
  Dims shape = replaceDim(x.shape(), 2, window.getReach(0, 1) - 1);
  Tensor past = node.has(3) ? node.any(3) : Tensor::splat(node.builder, x.type().clone(shape), 0);
  requireShape(past, shape, "the past state");
  Tensor joined = concat({past, x}, 2);
  node.setOutput(1, joined.slice(2, length, shape[2]));
  window.input = joined.shape().drop_front(2);
  Tensor y = convolve(joined, weight, node.has(2) ? node.floats(2) : Tensor(), window, channels);
  return node.getChoice("activation", {"none", "silu", "swish"}) == "none" ? y
                                                                           : y.map<ap::SiluOp>();
}

static Tensor lowerTensorScatter(Node &node) {
  Tensor cache = node.input(0), update = node.input(1);
  int64_t dim = toDim(node.getInt("axis", -2), cache.rank());
  require(dim > 0 && update.rank() == cache.rank(), "it needs a batch before the axis");
  Lookup lookup{replaceDim(cache.shape(), dim, update.shape()[dim]), dimRange(0, cache.rank())};
  Tensor at = Tensor::iota(node.builder, lookup.rowShape, dim);
  if (node.has(2)) {
    requireShape(node.indices(2), cache.shape()[0], "the list of write indices");
    at = at + node.indices(2).broadcastLeading(at.shape());
  }
  if (node.getChoice("mode", {"linear", "circular"}) == "circular")
    at = at.map<ap::ModOp>(at.filled(static_cast<double>(cache.shape()[dim])));
  lookup.dims[dim] = -1;
  lookup.indices = {at};
  return lookup.scatter(cache, update, /*adds=*/false);
}

void addCaches(Lowerings &table) {
  table["LinearAttention"] = lowerLinearAttention;
  table["CausalConvWithState"] = lowerCausalConv;
  table["TensorScatter"] = lowerTensorScatter;
}

} // namespace autopar::onnx
