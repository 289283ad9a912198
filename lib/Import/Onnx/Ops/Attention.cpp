// Attention and rotary embeddings.

#include "Import/Formulas/Math.h"
#include "Import/Onnx/Node.h"

namespace autopar::onnx {

/// Returns an input as [batch, head, position, width]. It may be [batch, position, head x width].
static Tensor getHeads(Node &node, int number, StringRef countName) {
  Tensor x = node.floats(number);
  int64_t heads = node.getInt(countName, 0);
  if (x.rank() == 4 && (heads == 0 || heads == x.shape()[1]))
    return x;
  if (x.rank() != 3 || heads < 1 || x.shape()[2] % heads != 0)
    refuse("the shape " + show(x.shape()) + " does not fit " + countName + "=" + Twine(heads));
  return x.reshape(replaceDim(x.shape(), 2, {heads, x.shape()[2] / heads})).transpose({0, 2, 1, 3});
}

/// Gives `y` the form of the first input.
static Tensor restoreForm(Node &node, const Tensor &y) {
  ArrayRef<int64_t> shape = y.shape();
  checkShape(shape);
  if (node.floats(0).rank() == 4)
    return y;
  return y.transpose({0, 2, 1, 3}).reshape({shape[0], shape[2], shape[1] * shape[3]});
}

static Tensor lowerAttention(Node &node) {
  Tensor query = getHeads(node, 0, "q_num_heads");
  Tensor key = getHeads(node, 1, "kv_num_heads"), value = getHeads(node, 2, "kv_num_heads");
  int64_t past = 0;
  if (node.has(4) || node.has(5)) {
    require(node.any(4).rank() == 4 && node.any(5).rank() == 4, "the past needs 4 dimensions");
    past = node.any(4).shape()[2];
    key = concat({node.any(4), key}, 2);
    value = concat({node.any(5), value}, 2);
  }
  node.setOutput(1, key);
  node.setOutput(2, value);
  require(node.getFloat("softcap", 0) == 0, "softcap is not supported");
  // This attribute affects only the output of scores, which is refused where it is used.
  node.getInt("qk_matmul_output_mode", 0);
  Type element = node.getPrecision("softmax_precision", query.element());

  int64_t keys = key.shape()[2];
  Dims scores = replaceDim(query.shape(), 3, keys), plane{1, 1, scores[2], keys};
  Tensor mask, bias;
  auto attendOnly = [&](const Tensor &allowed) {
    Tensors both = unify({allowed, mask ? mask : allowed.filled(1)});
    mask = both[0] & both[1];
  };
  if (node.has(3)) {
    Tensor given = node.input(3);
    require(given.rank() >= 1 && given.rank() <= 4, "the mask needs 1 to 4 dimensions");
    Dims shape(4 - given.rank(), 1);
    llvm::append_range(shape, given.shape());
    given = given.reshape(shape);
    // Keys that the mask is too short for are hidden.
    if (shape[3] > 1 && shape[3] < keys) {
      checkShape(replaceDim(shape, 3, keys));
      given = given.pad(3, 0, keys);
      attendOnly(
          Tensor::iota(node.builder, plane, 3).is(Predicate::Lt, static_cast<double>(shape[3])));
    }
    if (given.element().isInteger(1))
      attendOnly(given);
    else
      bias = given.to(element);
  }

  Tensor ahead = Tensor::iota(node.builder, plane, 3) - Tensor::iota(node.builder, plane, 2) -
                 static_cast<double>(past);
  bool isCausal = node.getFlag("is_causal");
  if (isCausal && past > 0)
    attendOnly(ahead.is(Predicate::Le, 0));
  if (int64_t right = node.getInt("right_window_size", -1); right >= 0)
    attendOnly(ahead.is(Predicate::Le, static_cast<double>(right)));
  if (int64_t left = node.getInt("left_window_size", -1); left >= 0)
    attendOnly(ahead.is(Predicate::Ge, -static_cast<double>(left)));

  const AttributeProto *scale = node.find("scale", AttributeProto::FLOAT);
  Tensor y = query.make<ap::SdpaOp>(
      RankedTensorType::get(replaceDim(query.shape(), 3, value.shape()[3]), element),
      query.to(element), key.to(element), value.to(element), mask, bias, isCausal && past == 0,
      scale ? node.builder.getF64FloatAttr(scale->f()) : FloatAttr());
  return restoreForm(node, y.to(query.element()));
}

static Tensor lowerRotary(Node &node) {
  Tensor x = getHeads(node, 0, "num_heads");
  int64_t width = x.shape()[3], rotated = node.getInt("rotary_embedding_dim", 0);
  rotated = rotated == 0 ? width : rotated;
  require(rotated > 0 && rotated <= width && rotated % 2 == 0,
          "it cannot rotate " + Twine(rotated) + " of " + Twine(width) + " elements in pairs");
  bool interleaves = node.getFlag("interleaved");
  int64_t half = rotated / 2;
  Dims shape = replaceDim(x.shape(), 3, half);
  auto getAngles = [&](int number) {
    Tensor cache = node.floats(number);
    requireElement(cache, x.element());
    require(cache.rank() == (node.has(3) ? 2 : 3),
            "a cache has 2 dimensions with position_ids, and 3 without");
    if (node.has(3))
      cache = take(cache, 0, node.indices(3));
    return stretch(cache, {shape[0], shape[2], half}).broadcast(shape, {0, 2, 3});
  };
  Tensor cosine = getAngles(1), sine = getAngles(2);
  Tensor front = x.slice(3, 0, rotated);
  Tensor turned = rotatePairs(front, cosine, sine, interleaves);
  return restoreForm(node, concat({turned, x.slice(3, rotated, width - rotated)}, 3));
}

void addAttention(Lowerings &table) {
  table["Attention"] = lowerAttention;
  table["RotaryEmbedding"] = lowerRotary;
}

} // namespace autopar::onnx
