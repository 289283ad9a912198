#include "Expander.h"

#include "Passes/Exec/Fuse/Roots.h"
#include "autopar/Analysis/Kernel.h"

namespace autopar {

AttentionParts::AttentionParts(Operation *op) : op(op) {
  auto read = [&](auto own) {
    query = own.getQuery(), key = own.getKey(), value = own.getValue(), bias = own.getBias();
    output = own.getOutput(), logSumExp = own.getLogSumExp();
    maskInputs = own.getMaskInputs(), maskDims = own.getMaskDims();
    scale = own.getScale(), keepScale = own.getKeepScale();
  };
  if (auto gradient = dyn_cast<ap::AttentionGradOp>(op)) {
    read(gradient);
    outputGradient = gradient.getOutputGradient();
    biasGradient = gradient.getBiasGradient();
  } else {
    read(cast<ap::AttentionOp>(op));
  }
}

Expander::Expander(Operation *op, exec::ExpansionOp expansion)
    : AttentionParts(op), symbols(expansion), body(*ap::addEntry(expansion, "attention").getBody()),
      builder(op, &body, body.end()), mask(op), element(elementOf(query)),
      wide(getAccumulatorType(element)) {}

void Expander::expand() {
  constexpr int64_t fewestQueries = 16;
  for (Value operand : op->getOperands())
    import(operand);
  int64_t queries = shapeOf(query)[1], size = getBlockQueries();
  for (start = 0; start < queries; start += rows) {
    rows = queries - start < size + fewestQueries ? queries - start : size;
    chooseKeys();
    expandBlock();
  }
  for (OpResult own : op->getResults()) {
    Pieces &parts = pieces[own.getResultNumber()];
    Tensor full(builder, parts.blocks.front());
    if (parts.blocks.size() > 1)
      full = full.make<ap::ConcatOp>(own.getType(), parts.blocks, parts.dim);
    ap::WriteOp::create(builder, addGlobal(own).getSymName(), full.to(elementOf(own)));
  }
  ap::eraseDeadOps(body);
  demanded.insert_range(demandOperands(body));
  formFusions(body, chooseRoots(body, std::move(demanded), /*isForGpu=*/true), /*isForGpu=*/true);
}

/// A block that attends to nothing still gets keys, and never a single one, which cuDNN refuses.
void Expander::chooseKeys() {
  auto [first, end] = mask.getKeys(start, start + rows);
  end = std::min(std::max<int64_t>(llvm::divideCeilSigned(end, tile), 1) * tile, shapeOf(key)[1]);
  firstKey = std::max<int64_t>(std::min(first, end - 2), 0) / tile * tile;
  keys = end - firstKey;
}

SmallVector<int64_t> Expander::getScoreShape(ScoreDimSet dims) const {
  SmallVector<int64_t> shape{shapeOf(query)[0], shapeOf(query)[2], rows, keys};
  for (auto [dim, size] : llvm::enumerate(shape))
    size = dims[dim] ? size : 1;
  return shape;
}

ap::GlobalOp Expander::addGlobal(Value tensor) {
  return ap::addGlobal(symbols, op, ap::GlobalKind::Buffer, "tensor" + std::to_string(numGlobals++),
                       getTensorType(tensor));
}

/// An operand as the same views of what is in memory.
Tensor Expander::import(Value operand) {
  if (imported.contains(operand))
    return {builder, imported.lookup(operand)};
  if (getViewBase(operand) == operand) {
    imported.map(operand, Value(ap::read(builder, addGlobal(operand))));
  } else {
    import(operand.getDefiningOp()->getOperand(0));
    builder.clone(*operand.getDefiningOp(), imported);
  }
  return import(operand);
}

/// Puts `x` in memory. Otherwise what it is computed from would live until the last block.
Tensor Expander::stored(const Tensor &x) {
  if (Operation *producer = Value(x).getDefiningOp();
      isFusible(producer) && !producer->hasTrait<View>())
    demanded.insert(x);
  return x;
}

/// The block's part of a tensor whose dimensions lie along `dims` of the scores. Along a dimension
/// that `shape` lacks, it is the first element.
Tensor Expander::ofScores(Value operand, ArrayRef<int64_t> dims, ArrayRef<int64_t> shape) {
  Tensor x = import(operand);
  std::array<int64_t, NumScoreDims> starts{0, 0, start, firstKey};
  SmallVector<int64_t> sizes, places;
  for (auto [own, dim] : llvm::enumerate(dims)) {
    if (shapeOf(operand)[own] == 1)
      continue;
    x = x.slice(static_cast<int64_t>(own), starts[dim], shape[dim]);
    sizes.push_back(shape[dim]);
    places.push_back(dim);
  }
  SmallVector<int64_t> order = dimRange(0, std::ssize(places));
  llvm::sort(order, [&](int64_t a, int64_t b) { return places[a] < places[b]; });
  return x.reshape(sizes).transpose(order).broadcast(shape, pick(places, order));
}

/// Computes each value of the mask for all scores of `shape`. Each caller gets ops of its own, so
/// that no value has users in two kernels, and is stored for them.
IRMapping Expander::cloneMask(ArrayRef<int64_t> shape) {
  Block &region = op->getRegion(0).front();
  IRMapping mapping;
  for (auto [input, dims, argument] : llvm::zip_equal(maskInputs, maskDims, region.getArguments()))
    mapping.map(argument, Value(ofScores(input, cast<DenseI64ArrayAttr>(dims), shape)));
  for (Operation &inner : region.without_terminator()) {
    Value copy = builder.clone(inner, mapping)->getResult(0);
    if (isa<ap::ConstantOp>(inner))
      mapping.map(inner.getResult(0), Value(Tensor(builder, copy).broadcast(shape, {})));
    else
      copy.setType(getTensorType(copy).clone(shape));
  }
  return mapping;
}

Tensor Expander::evaluate(Value element, ArrayRef<int64_t> shape) {
  return {builder, cloneMask(shape).lookup(element)};
}

Tensor Expander::evaluate(ArrayRef<MaskTerm> terms, ArrayRef<int64_t> shape) {
  IRMapping mapping = cloneMask(shape);
  Tensor all;
  for (const MaskTerm &term : terms) {
    Tensor holds(builder, mapping.lookup(term.value));
    holds = term.isNegated ? holds.map<ap::NotOp>() : holds;
    all = all ? all & holds : holds;
  }
  return all ? all : Tensor::splat(builder, RankedTensorType::get(shape, builder.getI1Type()), 1);
}

Tensor Expander::padKeys(const Tensor &x, int64_t dim, int64_t size) const {
  return size == 1 ? x : x.pad(dim, firstKey, size);
}

void Expander::append(size_t number, int64_t dim, const Tensor &piece) {
  pieces[number].dim = dim;
  pieces[number].blocks.push_back(stored(piece));
}

void Expander::add(size_t number, int64_t dim, const Tensor &partial) {
  SmallVector<Value> &total = pieces[number].blocks;
  Tensor term = padKeys(isOnlyBlock() ? partial : partial.widened(), dim,
                        shapeOf(op->getResult(number))[dim]);
  total = {total.empty() ? term : stored(Tensor(builder, total.front()) + term)};
}

void Expander::addBiasGradient(const Tensor &ofScores) {
  ArrayRef<int64_t> own = shapeOf(bias);
  SmallVector<int64_t> shape(ofScores.shape());
  auto summed = llvm::filter_to_vector(dimRange(0, 4), [&](int64_t dim) { return own[dim] == 1; });
  for (int64_t dim : summed)
    shape[dim] = 1;
  Tensor partial = ofScores.widened().sum(summed).reshape(shape);
  if (own[QueryDim] == 1)
    add(OfBias, KeyDim, partial);
  else
    append(OfBias, QueryDim, padKeys(partial, KeyDim, own[KeyDim]).to(element));
}

} // namespace autopar
