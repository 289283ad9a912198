// Attention as batched matmuls, for one block of queries after another, so that only that block's
// scores are in memory. Under a causal mask a block leaves out the keys that follow it.

#include "Passes/Exec/Fuse/Roots.h"
#include "autopar/Analysis/Kernel.h"
#include "autopar/Analysis/Masks.h"
#include "autopar/Passes/Passes.h"

namespace autopar {

#define GEN_PASS_DEF_EXPANDPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

/// A block has this many queries, or as many as make that number of blocks.
constexpr int64_t blockQueries = 256, mostBlocks = 32;
constexpr int64_t queryDim = 2, keyDim = 3;

template <typename Op>
class Expander {
public:
  Expander(Op op, exec::ExpansionOp expansion)
      : op(op), symbols(expansion), body(*ap::addEntry(expansion, "attention").getBody()),
        builder(op, &body, body.end()), element(elementOf(op.getQuery())),
        wide(getAccumulatorType(element)), causal(MaskTerms(op).isCausal()) {}

  void expand() {
    for (Value operand : op->getOperands())
      import(operand);
    int64_t queries = shapeOf(op.getQuery())[1];
    int64_t size = blockQueries * llvm::divideCeilSigned(queries, blockQueries * mostBlocks);
    for (start = 0; start < queries; start += size) {
      rows = std::min(size, queries - start);
      keys = causal ? start + rows : shapeOf(op.getKey())[1];
      expandBlock();
    }
    for (OpResult own : op->getResults()) {
      Pieces &parts = pieces[own.getResultNumber()];
      Tensor full(builder, parts.blocks.front());
      if (parts.blocks.size() > 1)
        full = full.make<ap::ConcatOp>(own.getType(), parts.blocks, parts.dim);
      ap::WriteOp::create(builder, addGlobal(own).getSymName(), full.to(elementOf(own)));
    }
    demanded.insert_range(demandOperands(body));
    formFusions(body, chooseRoots(body, std::move(demanded)));
  }

private:
  /// What the blocks so far give to one result: its pieces along `dim`, or else one sum.
  struct Pieces {
    SmallVector<Value> blocks;
    int64_t dim = 0;
  };

  ap::GlobalOp addGlobal(Value tensor) {
    return ap::addGlobal(symbols, op, ap::GlobalKind::Buffer,
                         "tensor" + std::to_string(numGlobals++), getTensorType(tensor));
  }

  /// An operand as the same views of what is in memory.
  Tensor import(Value value) {
    if (imported.contains(value))
      return {builder, imported.lookup(value)};
    if (getViewBase(value) == value) {
      imported.map(value, Value(ap::read(builder, addGlobal(value))));
    } else {
      import(value.getDefiningOp()->getOperand(0));
      builder.clone(*value.getDefiningOp(), imported);
    }
    return import(value);
  }

  /// Puts `x` in memory. Otherwise what it is computed from would live until the last block.
  Tensor stored(const Tensor &x) {
    if (Operation *producer = Value(x).getDefiningOp();
        isFusible(producer) && !producer->hasTrait<View>())
      demanded.insert(x);
    return x;
  }
  void append(size_t number, int64_t dim, const Tensor &block) {
    pieces[number].dim = dim;
    pieces[number].blocks.push_back(stored(block));
  }
  /// The block's partial sum may cover only the first keys, which lie along `dim`.
  void add(size_t number, int64_t dim, Tensor partial) {
    SmallVector<Value> &total = pieces[number].blocks;
    partial = partial.pad(dim, 0, shapeOf(op->getResult(number))[dim]);
    total = {total.empty() ? partial : stored(Tensor(builder, total.front()) + partial)};
  }

  Tensor ofQueries(Value x) { return import(x).slice(1, start, rows); }
  Tensor ofKeys(Value x) { return import(x).slice(1, 0, keys); }
  SmallVector<int64_t> getScoreShape() {
    return {shapeOf(op.getQuery())[0], shapeOf(op.getQuery())[2], rows, keys};
  }

  /// The block's part of a tensor whose dimensions lie along `dims` of the scores.
  Tensor ofScores(Value value, ArrayRef<int64_t> dims) {
    Tensor x = import(value);
    SmallVector<int64_t> shape = getScoreShape(), kept, places;
    for (auto [own, dim] : llvm::enumerate(dims)) {
      if (shapeOf(value)[own] == 1)
        continue;
      x = x.slice(static_cast<int64_t>(own), dim == queryDim ? start : 0, shape[dim]);
      kept.push_back(shape[dim]);
      places.push_back(dim);
    }
    SmallVector<int64_t> order = dimRange(0, std::ssize(places));
    llvm::sort(order, [&](int64_t a, int64_t b) { return places[a] < places[b]; });
    return x.reshape(kept).transpose(order).broadcast(shape, pick(places, order));
  }

  /// Whether each score is attended, and whether it is kept.
  std::pair<Tensor, Tensor> getMask() {
    Block &mask = op.getMask().front();
    IRMapping mapping;
    for (auto [input, attribute, argument] :
         llvm::zip_equal(op.getMaskInputs(), op.getMaskDims(), mask.getArguments())) {
      ArrayRef<int64_t> dims = cast<DenseI64ArrayAttr>(attribute).asArrayRef();
      mapping.map(argument, Value(ofScores(input, dims)));
    }
    for (Operation &inner : mask.without_terminator()) {
      Value copy = builder.clone(inner, mapping)->getResult(0);
      if (isa<ap::ConstantOp>(inner))
        mapping.map(inner.getResult(0),
                    Value(Tensor(builder, copy).broadcast(getScoreShape(), {})));
      else
        copy.setType(getTensorType(copy).clone(getScoreShape()));
    }
    auto get = [&](unsigned number) {
      return Tensor(builder, mapping.lookup(mask.getTerminator()->getOperand(number)));
    };
    return {get(0), get(1)};
  }

  Tensor multiply(StringRef equation, const Tensor &lhs, const Tensor &rhs, ArrayRef<int64_t> shape,
                  Type type) {
    return {builder, ap::DotOp::create(builder, RankedTensorType::get(shape, type), equation,
                                       lhs.to(element), rhs, ValueRange())};
  }
  /// Each query's row against each key's.
  Tensor pairUp(const Tensor &byQuery, const Tensor &byKey) {
    return multiply("bqhd,bkhd->bhqk", byQuery, byKey, getScoreShape(), wide);
  }
  Tensor sumKeys(const Tensor &weights, const Tensor &byKey) {
    return multiply("bhqk,bkhd->bqhd", weights, byKey, resize(byKey.type(), 1, rows).getShape(),
                    element);
  }
  /// With several blocks, each one's partial sum stays wide.
  Tensor sumQueries(const Tensor &weights, const Tensor &byQuery) {
    return multiply("bhqk,bqhd->bkhd", weights, byQuery, resize(byQuery.type(), 1, keys).getShape(),
                    rows == shapeOf(op.getQuery())[1] ? element : wide);
  }

  void expandBlock() {
    auto [attended, kept] = getMask();
    Tensor scores = pairUp(ofQueries(op.getQuery()), ofKeys(op.getKey())) * op.getScale();
    if (op.getBias())
      scores = scores + ofScores(op.getBias(), dimRange(0, 4)).widened();
    scores = select(attended, scores, scores.filled(-INFINITY));
    auto byRow = [&](const Tensor &x) { return x.broadcastLeading(scores.shape()); };
    // A row that attends to nothing is shifted by 0, so that its weights are 0 and not NaN.
    auto finite = [](const Tensor &x) { return where(x.is(Predicate::Ne, -INFINITY), x); };
    auto weigh = [&](const Tensor &shift) {
      return (scores - byRow(shift)).template map<ap::ExpOp>();
    };
    auto drop = [&](const Tensor &x) { return where(kept, x * op.getKeepScale()); };

    if constexpr (std::is_same_v<Op, ap::AttentionOp>) {
      Tensor shift = finite(scores.reduce(Combiner::Max, {keyDim}));
      Tensor weights = weigh(shift), sum = weights.sum({keyDim});
      append(1, queryDim, shift + sum.map<ap::LogOp>());
      weights = weights * byRow(where(sum.is(Predicate::Ne, 0), 1 / sum));
      append(0, 1, sumKeys(drop(weights), ofKeys(op.getValue())));
    } else {
      Tensor weights = weigh(finite(import(op.getLogSumExp()).slice(queryDim, start, rows)));
      Tensor gradient = ofQueries(op.getOutputGradient());
      add(2, 1, sumQueries(drop(weights), gradient));
      Tensor mean = (gradient.widened() * ofQueries(op.getOutput()).widened()).sum({3});
      Tensor ofWeights = drop(pairUp(gradient, ofKeys(op.getValue())));
      Tensor ofScores = weights * (ofWeights - byRow(mean.transpose({0, 2, 1})));
      Tensor scaled = (ofScores * op.getScale()).to(element);
      if (op.getBiasGradient())
        addBiasGradient(ofScores);
      append(0, 1, sumKeys(scaled, ofKeys(op.getKey())));
      add(1, 1, sumQueries(scaled, ofQueries(op.getQuery())));
    }
  }

  void addBiasGradient(const Tensor &ofScores) {
    ArrayRef<int64_t> bias = shapeOf(op.getBias());
    SmallVector<int64_t> shape(ofScores.shape());
    auto summed =
        llvm::filter_to_vector(dimRange(0, 4), [&](int64_t dim) { return bias[dim] == 1; });
    for (int64_t dim : summed)
      shape[dim] = 1;
    Tensor partial = ofScores.sum(summed).reshape(shape);
    if (bias[queryDim] == 1)
      add(3, keyDim, partial);
    else
      append(3, queryDim, partial.pad(keyDim, 0, bias[keyDim]).to(element));
  }

  Op op;
  SymbolTable symbols;
  Block &body;
  TensorBuilder builder;
  Type element, wide;
  bool causal;
  int numGlobals = 0;
  IRMapping imported;
  DenseSet<Value> demanded;
  std::array<Pieces, 4> pieces;
  /// The present block: its first query, and its numbers of queries and keys.
  int64_t start = 0, rows = 0, keys = 0;
};

/// Equal for two ops of one context only if they expand alike.
std::vector<intptr_t> getSignature(Operation *op) {
  std::vector<intptr_t> key;
  auto add = [&](const void *address) { key.push_back(reinterpret_cast<intptr_t>(address)); };
  DenseMap<Value, intptr_t> numbers;
  auto addValue = [&](Value value) {
    add(value.getType().getAsOpaquePointer());
    key.push_back(numbers.try_emplace(value, numbers.size()).first->second);
  };
  auto addOp = [&](Operation *part) {
    add(part->getName().getAsOpaquePointer());
    add(part->getPropertiesAsAttribute().getAsOpaquePointer());
    llvm::for_each(part->getOperands(), addValue);
    llvm::for_each(part->getResults(), addValue);
  };
  op->walk(addOp);
  for (Value value : op->getOperands())
    for (; getViewBase(value) != value; value = value.getDefiningOp()->getOperand(0))
      addOp(value.getDefiningOp());
  llvm::for_each(op->getRegion(0).getArguments(), addValue);
  key.push_back(MaskTerms(op).isCausal());
  return key;
}

void addFallbacks(dist::ProgramOp program) {
  SymbolTable symbols(program);
  std::map<std::vector<intptr_t>, exec::ExpansionOp> expansions;
  auto addFallback = [&](auto op) {
    exec::ExpansionOp &expansion = expansions[getSignature(op)];
    if (!expansion) {
      OpBuilder builder(op.getContext());
      expansion = exec::ExpansionOp::create(builder, op.getLoc(), "ap.attention");
      setSite(expansion, op);
      expansion.getRegion().emplaceBlock();
      symbols.insert(expansion);
      Expander(op, expansion).expand();
    }
    op->setAttr(exec::fallbackName, FlatSymbolRefAttr::get(expansion));
  };
  for (ap::EntryOp entry : program.getOps<ap::EntryOp>()) {
    entry.walk([&](ap::AttentionOp op) { addFallback(op); });
    entry.walk([&](ap::AttentionGradOp op) { addFallback(op); });
  }
}

struct Expand : impl::ExpandPassBase<Expand> {
  LogicalResult apply(ModuleOp module, const proto::Strategy &strategy) override {
    if (Target(strategy).needsAttentionFallback())
      llvm::for_each(module.getOps<dist::ProgramOp>(), addFallbacks);
    return success();
  }
};

} // namespace
} // namespace autopar
