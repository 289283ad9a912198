// Attention and rotary embeddings.

#include "Import/Formulas/Math.h"
#include "Import/Formulas/Shapes.h"
#include "Import/Onnx/Node.h"

#include <cmath>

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

namespace {
/// Attention as two matmuls, for a node that changes or returns the scores between them.
struct Heads {
  Heads(const Tensor &query, const Tensor &key, const Tensor &value)
      : query(query), key(key), value(value) {
    ArrayRef<int64_t> shape = key.shape();
    if (shape[0] != query.shape()[0] || shape[3] != query.shape()[3] ||
        query.shape()[1] % shape[1] != 0 || value.shape().drop_back() != shape.drop_back())
      refuse("queries of " + show(query.shape()) + ", keys of " + show(shape) + " and values of " +
             show(value.shape()) + " do not fit each other");
  }

  Tensor repeat(const Tensor &x, Type element) const {
    return repeatEach(x.to(element), 1, query.shape()[1] / x.shape()[1]);
  }
  Tensor getScores(Node &node, Type element) const {
    return dot(query.to(element), "bhqd", repeat(key, element), "bhkd", "bhqk") *
           node.getFloat("scale", 1 / std::sqrt(static_cast<double>(query.shape()[3])));
  }
  Tensor weigh(const Tensor &weights) const {
    return dot(weights, "bhqk", repeat(value, weights.element()), "bhkd", "bhqd")
        .to(query.element());
  }

  Tensor query, key, value;
};

/// Which keys a query of an `Attention` node sees, and what is added to their scores.
struct Masking {
  /// `past` counts the keys of the node's own cache.
  Masking(Node &node, ArrayRef<int64_t> scores, int64_t past) : plane{1, 1, scores[2], scores[3]} {
    checkShape(scores);
    if (node.has(3))
      applyGiven(node.input(3));
    Tensor key = Tensor::iota(node.builder, plane, 3);
    Tensor ahead = key - Tensor::iota(node.builder, plane, 2) - static_cast<double>(past);
    if (node.has(6)) {
      require(!node.has(4), "it has both a past and nonpad_kv_seqlen");
      requireShape(node.indices(6), scores[0], "nonpad_kv_seqlen");
      Dims shape = replaceDim(plane, 0, scores[0]);
      Tensor length = node.indices(6).broadcastLeading(shape);
      attendOnly(key.broadcastLeading(shape).is(Predicate::Lt, length));
      ahead = ahead.broadcastLeading(shape) - length + static_cast<double>(scores[2]);
    }
    if (node.getFlag("is_causal") && (past > 0 || node.has(6)))
      attendOnly(ahead.is(Predicate::Le, 0));
    else
      isCausal = node.getFlag("is_causal");
    if (int64_t right = node.getInt("right_window_size", -1); right >= 0)
      attendOnly(ahead.is(Predicate::Le, static_cast<double>(right)));
    if (int64_t left = node.getInt("left_window_size", -1); left >= 0)
      attendOnly(ahead.is(Predicate::Ge, -static_cast<double>(left)));
  }

  void attendOnly(const Tensor &allowed) {
    Tensors both = unify({allowed, mask ? mask : allowed.filled(1)});
    mask = both[0] & both[1];
  }

  void applyGiven(Tensor given) {
    require(given.rank() >= 1 && given.rank() <= 4, "the mask needs 1 to 4 dimensions");
    Dims shape(4 - given.rank(), 1);
    llvm::append_range(shape, given.shape());
    given = given.reshape(shape);
    // Keys that the mask is too short for are hidden.
    if (shape[3] > 1 && shape[3] < plane[3]) {
      checkShape(replaceDim(shape, 3, plane[3]));
      given = given.pad(3, 0, plane[3]);
      attendOnly(Tensor::iota(given.getBuilder(), plane, 3)
                     .is(Predicate::Lt, static_cast<double>(shape[3])));
    }
    if (given.element().isInteger(1))
      attendOnly(given);
    else
      bias = given;
  }

  Tensor apply(Tensor scores) const {
    if (bias)
      scores = scores + stretch(bias.to(scores.element()), scores.shape());
    if (isCausal)
      scores = select(getDiagonals(scores).is(Predicate::Le, 0), scores, scores.filled(-INFINITY));
    return mask ? select(stretch(mask, scores.shape()), scores, scores.filled(-INFINITY)) : scores;
  }

  Dims plane;
  Tensor mask, bias;
  /// Whether keys after the query's own index are hidden, besides those of `mask`.
  bool isCausal = false;
};
} // namespace

/// A query that sees no key gets zeros.
static Tensor normalizeScores(const Tensor &scores) {
  Tensor seesAny = scores.reduce(Combiner::Max, 3).is(Predicate::Ne, -INFINITY);
  seesAny = seesAny.broadcastLeading(scores.shape());
  return where(seesAny, where(seesAny, scores).map<ap::SoftmaxOp>(3));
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
  Type element = node.getPrecision("softmax_precision", query.element());
  Masking masking(node, replaceDim(query.shape(), 3, key.shape()[2]), past);
  double cap = node.getFloat("softcap", 0);
  int64_t returned = node.getInt("qk_matmul_output_mode", 0);
  require(returned >= 0 && returned <= 3, "qk_matmul_output_mode must be 0 to 3");

  if (cap != 0 || node.isUsed(3)) {
    Heads heads(query, key, value);
    Tensors stages{heads.getScores(node, getAccumulatorType(element))};
    stages.push_back(cap != 0 ? (stages[0] / cap).map<ap::TanhOp>() * cap : stages[0]);
    stages.push_back(masking.apply(stages[1]));
    stages.push_back(normalizeScores(stages[2]));
    node.setOutput(3, stages[returned].to(query.element()));
    return restoreForm(node, heads.weigh(stages[3]));
  }
  const AttributeProto *scale = node.find("scale", AttributeProto::FLOAT);
  Tensor y = query.make<ap::SdpaOp>(
      RankedTensorType::get(replaceDim(query.shape(), 3, value.shape()[3]), element),
      query.to(element), key.to(element), value.to(element), masking.mask,
      masking.bias ? masking.bias.to(element) : Tensor(), masking.isCausal,
      scale ? node.builder.getF64FloatAttr(scale->f()) : FloatAttr());
  return restoreForm(node, y.to(query.element()));
}

static Tensor lowerFlexAttention(Node &node) {
  require(llvm::all_of(node.all(), [](const Tensor &x) { return x.rank() == 4; }),
          "its inputs need 4 dimensions");
  Heads heads(node.floats(0), node.floats(1), node.floats(2));
  const AttributeProto *precision = node.find("softmax_precision", AttributeProto::INT);
  Type element = precision ? getElementType(node.builder.getContext(), precision->i())
                           : getAccumulatorType(heads.query.element());
  require(element.isFloat(), "softmax_precision must be a floating-point type");
  auto modify = [&](StringRef name, const Tensor &x) {
    const AttributeProto *body = node.find(name, AttributeProto::GRAPH);
    Items results = body ? node.runBody(body->g(), {{x}}) : Items{{x}};
    require(results.size() == 1 && results[0].tensor && results[0].tensor.type() == x.type(),
            name + " must give one tensor of the type that it takes");
    return results[0].tensor;
  };
  return heads.weigh(
      modify("prob_mod", normalizeScores(modify("score_mod", heads.getScores(node, element)))));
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
  table["FlexAttention"] = lowerFlexAttention;
  table["RotaryEmbedding"] = lowerRotary;
}

} // namespace autopar::onnx
