// The fused ops of transformers, which Paddle runs only on GPUs. Their tensors are
// [batch, position, head, width].

#include "Import/Formulas/Shapes.h"
#include "Random.h"

#include <cmath>

namespace autopar::paddle {

static Tensor getHeads(Node &node, StringRef name) {
  Tensor x = node.floats(name);
  require(x.rank() == 4, cite(name) + " needs 4 dimensions");
  return x;
}

/// Flashmask gives for each key the ranges of queries that do not see it: one below the diagonal
/// and, unless it is causal, one above. A range without an end runs to the edge.
static Tensor getFlashMask(Node &node, int64_t heads, int64_t queries, bool isCausal) {
  Tensor bounds = node.indices("startend_row_indices");
  int64_t count = bounds.rank() == 4 ? bounds.shape()[3] : 0;
  bool hasEnds = count == (isCausal ? 2 : 4);
  require((hasEnds || count == (isCausal ? 1 : 2)) && heads % bounds.shape()[1] == 0,
          "startend_row_indices cannot have the shape " + show(bounds.shape()));
  if (int64_t own = bounds.shape()[1]; own > 1)
    bounds = repeatEach(bounds, 1, heads / own);
  Dims shape = replaceDim(bounds.shape().drop_back(), 2, {queries, bounds.shape()[2]});
  auto compare = [&](Predicate predicate, int64_t number) {
    Tensor bound = getPart(bounds, 3, number);
    return Tensor::iota(node.builder, shape, 2).is(predicate, spread(bound, shape, 2));
  };
  auto isOutside = [&](int64_t first) {
    return compare(Predicate::Lt, first) | compare(Predicate::Ge, first + 1);
  };
  Tensor sees = hasEnds ? isOutside(0) : compare(Predicate::Lt, 0);
  return isCausal ? sees : sees & (hasEnds ? isOutside(2) : compare(Predicate::Ge, 1));
}

static Tensor attend(Node &node, Tensors inputs) {
  node.ignore("return_softmax max_seqlen_q max_seqlen_k");
  for (Tensor &x : inputs)
    x = x.transpose({0, 2, 1, 3});
  const Tensor &query = inputs[0];
  bool isCausal = node.flag("causal");
  require(!isCausal || query.shape()[2] == inputs[1].shape()[2],
          "causal attention needs as many queries as keys; give a mask instead");
  Tensor mask, bias;
  if (node.has("startend_row_indices"))
    mask = getFlashMask(node, query.shape()[1], query.shape()[2], isCausal);
  if (node.has("attn_mask") || node.has("bias")) {
    // Only the bias of memory_efficient_attention has a gradient.
    bias = node.has("bias") ? node.floats("bias") : node.frozen("attn_mask");
    bias = stretch(bias.to(query.element()), broadcastShapes(bias.shape(), {1, 1, 1, 1}));
  }
  double scale = node.real("scale", -1);
  double rate = getDropoutRate(node, node.has("dropout_p") ? "dropout_p" : "dropout");
  return query
      .make<ap::SdpaOp>(query.type().clone(replaceDim(query.shape(), 3, inputs[2].shape()[3])),
                        query, inputs[1], inputs[2], mask, bias, isCausal,
                        scale < 0 ? FloatAttr() : node.builder.getF64FloatAttr(scale), rate,
                        node.entry.nextRandomId++)
      .transpose({0, 2, 1, 3});
}

static Tensor lowerAttention(Node &node) {
  return attend(node, {getHeads(node, "q"), getHeads(node, "k"), getHeads(node, "v")});
}

static Tensor lowerPackedAttention(Node &node) {
  Tensor packed = node.floats("qkv");
  require(packed.rank() == 5 && packed.shape()[2] == 3,
          "only as many heads of queries as of keys are supported");
  return attend(node, {getPart(packed, 2, 0), getPart(packed, 2, 1), getPart(packed, 2, 2)});
}

/// The sines or cosines for `x`, as [batch, position, width] or [position, width].
static Tensor getRotation(Node &node, StringRef name, const Tensor &x) {
  int64_t length = x.shape()[1], width = x.shape()[3];
  double base = node.real("rotary_emb_base", 10000);
  if (!node.has(name)) {
    require(!node.has("position_ids"), "position_ids need sin and cos");
    Tensor column = Tensor::iota(node.builder, {length, width}, 1);
    Tensor rate =
        ((column / 2 * 2).to(x.element()) * (-std::log(base) / static_cast<double>(width)))
            .map<ap::ExpOp>();
    Tensor angles = Tensor::iota(node.builder, {length, width}, 0).to(x.element()) * rate;
    return name == "sin" ? angles.map<ap::SinOp>() : angles.map<ap::CosOp>();
  }
  Tensor table = node.frozen(name).to(x.element());
  if (table.rank() == 4 && table.shape()[0] > 1)
    return reshapeTo(table, {0, length, width});
  table = reshapeTo(table, {-1, width});
  return node.has("position_ids") ? take(table, 0, node.indices("position_ids"))
                                  : sliceAlong(table, 0, 0, length, 1);
}

/// Paddle's "neox" style pairs neighbours, and the other style the two halves.
static Tensor lowerRotary(Node &node) {
  bool pairsNeighbours = node.flag("use_neox_rotary_style", true);
  Dims order = node.flag("time_major") ? Dims{1, 0, 2, 3} : Dims{0, 1, 2, 3};
  for (auto [number, name] : llvm::enumerate(std::array{"q", "k", "v"})) {
    if (!node.has(name))
      continue;
    Tensor input = getHeads(node, name), x = input.transpose(order).widened();
    int64_t half = x.shape()[3] / 2, side = pairsNeighbours ? 4 : 3;
    Tensor pairs =
        reshapeTo(x, replaceDim(x.shape(), 3, pairsNeighbours ? Dims{half, 2} : Dims{2, half}));
    Tensor turned =
        concat({-pairs.slice(side, 1, 1), pairs.slice(side, 0, 1)}, side).reshape(x.shape());
    auto get = [&](StringRef table) {
      return spread(stretch(getRotation(node, table, x), replaceDim(x.shape(), 2, {})), x.shape(),
                    2);
    };
    node.setResult(number,
                   {(x * get("cos") + turned * get("sin")).to(input.element()).transpose(order)});
  }
  return {};
}

void addAttention(Lowerings &table) {
  table["flash_attn"] = {"q k v fixed_seed_offset attn_mask", lowerAttention};
  table["flash_attn_qkvpacked"] = {"qkv fixed_seed_offset attn_mask", lowerPackedAttention};
  table["flashmask_attention"] = {"q k v startend_row_indices fixed_seed_offset", lowerAttention};
  table["memory_efficient_attention"] = {
      "q k v bias cu_seqlens_q cu_seqlens_k causal_diagonal seqlen_k max_seqlen_q max_seqlen_k",
      lowerAttention};
  table["fused_rotary_position_embedding"] = {"q k v sin cos position_ids", lowerRotary};
  table["fused_softmax_mask"] = {"x mask", [](Node &node) {
                                   Tensor x = node.floats("x");
                                   return (x +
                                           stretch(node.frozen("mask").to(x.element()), x.shape()))
                                       .map<ap::SoftmaxOp>(toDim(-1, x.rank()));
                                 }};
  table["fused_softmax_mask_upper_triangle"] = {
      "x", [](Node &node) {
        Tensor x = node.floats("x");
        return select(getDiagonals(x).is(Predicate::Le, 0), x, x.filled(-INFINITY))
            .map<ap::SoftmaxOp>(x.rank() - 1);
      }};
}

} // namespace autopar::paddle
