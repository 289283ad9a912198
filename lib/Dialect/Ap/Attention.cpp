#include "autopar/Dialect/Ops.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

#include <map>

namespace autopar::ap {
/// Attention takes strides for every tensor whose rows are dense, and any for its bias.
template <typename Op>
static bool acceptsAttentionStrides(Op op, unsigned operand, ArrayRef<int64_t> strides) {
  unsigned firstMaskInput = op->getNumOperands() - op.getMaskInputs().size();
  ArrayRef<int64_t> shape = shapeOf(op->getOperand(operand));
  if (operand >= firstMaskInput || shape.size() != 4)
    return false;
  return (op.getBias() && operand + 1 == firstMaskInput) ||
         ((shape[3] == 1 || strides[3] == 1) && (shape[1] == 1 || strides[1] >= shape[3]));
}
} // namespace autopar::ap

#define GET_OP_CLASSES
#include "autopar/Dialect/Attention.cpp.inc"

namespace autopar::ap {

namespace {

/// For each dimension of a tensor, the dimension of the scores that it runs along, or `none`.
using ScoreDims = SmallVector<int64_t>;
constexpr int64_t none = -1, batchDim = 0, headDim = 1, queryDim = 2, keyDim = 3;

template <typename Op>
SmallVector<int64_t> getScoreShape(Op op) {
  ArrayRef<int64_t> query = shapeOf(op.getQuery());
  return {query[0], query[2], query[1], shapeOf(op.getKey())[1]};
}

/// The dimensions of each operand and then of each result.
template <typename Op>
SmallVector<ScoreDims> getScoreDims(Op op) {
  ScoreDims query{batchDim, queryDim, headDim, none}, key{batchDim, keyDim, headDim, none};
  ScoreDims row{batchDim, headDim, queryDim}, bias;
  constexpr bool isGradient = std::is_same_v<Op, AttentionGradOp>;
  SmallVector<ScoreDims> dims{query, key, key};
  if (isGradient)
    dims.append({query, row, query});
  if (op.getBias()) {
    for (auto [dim, size] : llvm::enumerate(getScoreShape(op)))
      bias.push_back(shapeOf(op.getBias())[dim] == size ? static_cast<int64_t>(dim) : none);
    dims.push_back(bias);
  }
  for (auto list : op.getMaskDims().template getAsRange<DenseI64ArrayAttr>())
    dims.emplace_back(list.asArrayRef());
  if (isGradient)
    dims.append({query, key, key, bias});
  else
    dims.append({query, row});
  dims.truncate(op->getNumOperands() + op->getNumResults());
  return dims;
}

/// Softmax needs full rows, so the keys and the widths stay unsharded. Splitting the queries leaves
/// the gradients of keys and values partial.
template <typename Op>
ShardingRule getAttentionRule(Op op) {
  ShardingRule rule(op);
  SmallVector<ScoreDims> tensors = getScoreDims(op);
  for (int64_t scoreDim : {batchDim, headDim, queryDim}) {
    if (scoreDim == headDim && shapeOf(op.getKey())[2] != shapeOf(op.getQuery())[2])
      continue;
    ShardingRule::Index index;
    for (auto [tensor, dims] : llvm::enumerate(tensors))
      if (const auto *dim = llvm::find(dims, scoreDim); dim != dims.end())
        index.push_back({static_cast<unsigned>(tensor), dim - dims.begin()});
    rule.addIndex(std::move(index));
  }
  return rule;
}

/// The FLOPs of so many matmuls that each pair every score with the width of a key, or of a value.
template <typename Op>
double getAttentionFlops(Op op, int64_t keyMatmuls, int64_t valueMatmuls) {
  auto flops = 2 * static_cast<double>(keyMatmuls * shapeOf(op.getKey())[3] +
                                       valueMatmuls * shapeOf(op.getValue())[3]);
  for (int64_t size : getScoreShape(op))
    flops *= static_cast<double>(size);
  return flops;
}

template <typename Op>
LogicalResult verifyMask(Op op) {
  Block &mask = op.getMask().front();
  SmallVector<int64_t> scores = getScoreShape(op);
  if (op.getMaskDims().size() != op.getMaskInputs().size() ||
      mask.getNumArguments() != op.getMaskInputs().size())
    return op.emitOpError("needs one list of dims and one region argument per mask input");
  for (auto [input, list, argument] :
       llvm::zip_equal(op.getMaskInputs(), op.getMaskDims(), mask.getArguments())) {
    ArrayRef<int64_t> dims = cast<DenseI64ArrayAttr>(list).asArrayRef();
    auto isInvalid = [&](int64_t dim) {
      return dim != none && (dim < 0 || dim > keyDim || llvm::count(dims, dim) > 1);
    };
    if (llvm::any_of(dims, isInvalid))
      return op.emitOpError("needs mask dims that are -1, or distinct and below 4");
    auto shape = llvm::map_to_vector(dims, [&](int64_t dim) { return dim < 0 ? 1 : scores[dim]; });
    if (failed(verifyShape(op, "a mask input", input, shape)))
      return failure();
    if (argument.getType() != RankedTensorType::get({}, elementOf(input)))
      return op.emitOpError("needs each region argument to be one element of its mask input");
  }

  auto yield = mask.empty() ? nullptr : dyn_cast<YieldOp>(mask.back());
  if (!yield || yield.getNumOperands() != 2 ||
      !llvm::all_of(yield.getOperands(), [](Value x) { return elementOf(x).isInteger(1); }))
    return op.emitOpError("needs a region that yields two booleans: attended and kept");
  for (Operation &inner : mask.without_terminator())
    if (!isa<ElementwiseOp, ConstantOp>(inner) || rankOf(inner.getResult(0)) != 0)
      return inner.emitOpError("is in a mask, which may hold only elementwise ops on scalars");
  return success();
}

template <typename Op>
LogicalResult verifyAttention(Op op) {
  Type element = elementOf(op.getQuery());
  for (Value tensor : std::array<Value, 5>{op.getQuery(), op.getKey(), op.getValue(),
                                           op.getOutput(), op.getBias()})
    if (tensor && (rankOf(tensor) != 4 || elementOf(tensor) != element))
      return op.emitOpError() << "needs 4-D tensors of " << element << ", not " << tensor.getType();
  if (elementOf(op.getLogSumExp()) != getAccumulatorType(element))
    return op.emitOpError() << "needs a log_sum_exp of " << getAccumulatorType(element);

  SmallVector<int64_t> scores = getScoreShape(op);
  int64_t b = scores[0], h = scores[1], q = scores[2], k = scores[3];
  int64_t keyWidth = shapeOf(op.getQuery())[3], valueWidth = shapeOf(op.getValue())[3];
  int64_t keyHeads = shapeOf(op.getKey())[2];
  if (keyHeads == 0 || h % keyHeads != 0)
    keyHeads = h;
  if (failed(verifyShape(op, "a key", op.getKey(), {b, k, keyHeads, keyWidth})) ||
      failed(verifyShape(op, "a value", op.getValue(), {b, k, keyHeads, valueWidth})) ||
      failed(verifyShape(op, "an output", op.getOutput(), {b, q, h, valueWidth})) ||
      failed(verifyShape(op, "a log_sum_exp", op.getLogSumExp(), {b, h, q})))
    return failure();
  if (op.getBias())
    for (auto [size, full] : llvm::zip_equal(shapeOf(op.getBias()), scores))
      if (size != 1 && size != full)
        return verifyShape(op, "a bias", op.getBias(), scores);
  return verifyMask(op);
}

/// Builds a mask region that computes, one element at a time, what its inputs' producers did.
class MaskBuilder {
public:
  explicit MaskBuilder(AttentionOp op) : outside(op, op), inside(op.getContext()) {
    inside.createBlock(&region);
  }

  static bool canAbsorb(Value value) {
    Operation *producer = value.getDefiningOp();
    if (!producer)
      return false;
    if (isa<IotaOp>(producer))
      return rankOf(value) > 1;
    return isFree(value) || isa<ElementwiseOp>(producer) || getDimMap(producer);
  }

  /// The element of `value` at the score's position.
  Value getElement(Value value, const ScoreDims &dims, int depth = 0) {
    std::pair key{value.getImpl(), dims};
    if (!elements.contains(key))
      elements[key] = canAbsorb(value) && depth < deepest ? absorb(value, dims, depth + 1)
                                                          : capture(value, dims);
    return elements[key];
  }

  TensorBuilder outside;
  OpBuilder inside;
  Region region;
  SmallVector<Value> inputs;
  SmallVector<Attribute> inputDims;

private:
  static constexpr int deepest = 256;

  Value capture(Value value, const ScoreDims &dims) {
    inputs.push_back(value);
    inputDims.push_back(inside.getDenseI64ArrayAttr(dims));
    return region.addArgument(RankedTensorType::get({}, elementOf(value)), value.getLoc());
  }

  Value absorb(Value value, const ScoreDims &dims, int depth) {
    Operation *producer = value.getDefiningOp();
    auto scalar = RankedTensorType::get({}, elementOf(value));
    if (auto constant = dyn_cast<ConstantOp>(producer))
      return ConstantOp::create(inside, value.getLoc(),
                                cast<DenseElementsAttr>(constant.getValue()).resizeSplat(scalar));
    if (auto iota = dyn_cast<IotaOp>(producer)) {
      Value &positions = iotas[dims[iota.getDim()] + 1];
      if (!positions)
        positions = Tensor::iota(outside, shapeOf(iota)[iota.getDim()], 0);
      return getElement(positions, {dims[iota.getDim()]}, depth);
    }
    if (std::optional<SmallVector<int64_t>> map = getDimMap(producer)) {
      for (int64_t &dim : *map)
        dim = dim < 0 ? none : dims[dim];
      return getElement(producer->getOperand(0), *map, depth);
    }
    auto operands = llvm::map_to_vector(
        producer->getOperands(), [&](Value operand) { return getElement(operand, dims, depth); });
    Operation *element = inside.clone(*producer);
    element->setOperands(operands);
    element->setDiscardableAttrs(ArrayRef<NamedAttribute>());
    element->getResult(0).setType(scalar);
    return element->getResult(0);
  }

  std::map<std::pair<void *, ScoreDims>, Value> elements;
  /// By score dimension, after one for `none`.
  std::array<Value, 5> iotas;
};

} // namespace

LogicalResult AttentionOp::verifyRegions() { return verifyAttention(*this); }

ShardingRule AttentionOp::getShardingRule() { return getAttentionRule(*this); }

double AttentionOp::getFlops() { return getAttentionFlops(*this, 1, 1); }

bool AttentionOp::masksByQuery() {
  Value attended = getMask().front().getTerminator()->getOperand(0);
  SetVector<Value> sources;
  sources.insert(attended);
  for (size_t next = 0; next < sources.size(); ++next) {
    if (Operation *op = sources[next].getDefiningOp())
      sources.insert_range(op->getOperands());
    else if (Attribute dims = getMaskDims()[cast<BlockArgument>(sources[next]).getArgNumber()];
             llvm::is_contained(cast<DenseI64ArrayAttr>(dims).asArrayRef(), queryDim))
      return true;
  }
  return false;
}

Tensors AttentionOp::buildGradient(const Backward &at) {
  TensorBuilder &builder = at.gradient.getBuilder();
  bool hasBias = static_cast<bool>(getBias());
  SmallVector<Value> maskInputs(at.operands.begin() + 3 + hasBias, at.operands.end());
  auto gradient = AttentionGradOp::create(
      builder, getQuery().getType(), getKey().getType(), getValue().getType(),
      hasBias && at.needed[3] ? getBias().getType() : nullptr, at.operands[0], at.operands[1],
      at.operands[2], at.results[0], at.results[1], at.gradient, hasBias ? at.operands[3] : Value(),
      maskInputs, getMaskDims(), getScaleAttr(), getKeepScaleAttr());
  IRMapping mapping;
  getMask().cloneInto(&gradient.getMask(), mapping);
  Tensors gradients;
  for (Value result : gradient.getResults())
    gradients.emplace_back(builder, result);
  return gradients;
}

LogicalResult AttentionOp::canonicalize(AttentionOp op, PatternRewriter &rewriter) {
  if (llvm::none_of(op.getMaskInputs(), MaskBuilder::canAbsorb))
    return failure();
  MaskBuilder mask(op);
  IRMapping mapping;
  for (auto [input, dims, argument] :
       llvm::zip_equal(op.getMaskInputs(), op.getMaskDims(), op.getMask().getArguments()))
    mapping.map(argument,
                mask.getElement(input, ScoreDims(cast<DenseI64ArrayAttr>(dims).asArrayRef())));
  for (Operation &inner : op.getMask().front())
    mask.inside.clone(inner, mapping);

  auto fused = AttentionOp::create(rewriter, op.getLoc(), op.getResultTypes(), op.getQuery(),
                                   op.getKey(), op.getValue(), op.getBias(), mask.inputs,
                                   rewriter.getArrayAttr(mask.inputDims), op.getScaleAttr(),
                                   op.getKeepScaleAttr());
  fused.getMask().takeBody(mask.region);
  rewriter.replaceOp(op, fused);
  return success();
}

LogicalResult AttentionGradOp::verifyRegions() {
  if (failed(verifyAttention(*this)))
    return failure();
  std::array<std::pair<Value, Value>, 5> pairs{{{getOutputGradient(), getOutput()},
                                                {getQueryGradient(), getQuery()},
                                                {getKeyGradient(), getKey()},
                                                {getValueGradient(), getValue()},
                                                {getBiasGradient(), getBias()}}};
  for (auto [gradient, of] : pairs)
    if (gradient && (!of || gradient.getType() != of.getType()))
      return emitOpError("needs each gradient to have the type of its tensor");
  return success();
}

ShardingRule AttentionGradOp::getShardingRule() { return getAttentionRule(*this); }

double AttentionGradOp::getFlops() { return getAttentionFlops(*this, 3, 2); }

} // namespace autopar::ap
