// Attention as batched matmuls, so that only one block's scores are in memory.

#include "Expander.h"

namespace autopar {
namespace {

class BlockwiseExpander final : public Expander {
public:
  using Expander::Expander;

private:
  /// A block has this many queries, or as many as make that number of blocks.
  static constexpr int64_t blockQueries = 256, mostBlocks = 32;

  int64_t getBlockQueries() const override {
    return blockQueries * llvm::divideCeilSigned(shapeOf(query)[1], blockQueries * mostBlocks);
  }

  /// The matmul of an equation in which h is a head of the queries, and g one of the keys. Where
  /// several of the first share one of the second, h is split into g and r.
  Tensor multiply(StringRef equation, const Tensor &lhs, const Tensor &rhs, ArrayRef<int64_t> shape,
                  Type type) {
    int64_t groups = shapeOf(key)[2], repeats = shapeOf(query)[2] / groups;
    auto split = [&](StringRef letters, ArrayRef<int64_t> sizes) {
      SmallVector<int64_t> result(sizes);
      if (size_t head = letters.find('h'); head != StringRef::npos && repeats > 1) {
        result[head] = repeats;
        result.insert(result.begin() + head, groups);
      }
      return result;
    };
    std::string spelt;
    for (char letter : equation)
      spelt += letter != 'h' ? std::string(1, letter) : repeats > 1 ? "gr" : "g";
    auto [operands, resultLetters] = equation.split("->");
    auto [lhsLetters, rhsLetters] = operands.split(',');
    auto matmul =
        ap::DotOp::create(builder, RankedTensorType::get(split(resultLetters, shape), type), spelt,
                          lhs.to(element).reshape(split(lhsLetters, lhs.shape())),
                          rhs.reshape(split(rhsLetters, rhs.shape())), ValueRange());
    return Tensor(builder, matmul).reshape(shape);
  }
  /// Each query's row against each key's.
  Tensor pairUp(const Tensor &byQuery, const Tensor &byKey) {
    return multiply("bqhd,bkgd->bhqk", byQuery, byKey, getScoreShape(), wide);
  }
  Tensor sumKeys(const Tensor &weights, const Tensor &byKey) {
    return multiply("bhqk,bkgd->bqhd", weights, byKey,
                    {shapeOf(query)[0], rows, shapeOf(query)[2], byKey.shape()[3]}, element);
  }
  /// With several blocks, each one's partial sum stays wide.
  Tensor sumQueries(const Tensor &weights, const Tensor &byQuery) {
    return multiply("bhqk,bqhd->bkgd", weights, byQuery,
                    {shapeOf(key)[0], keys, shapeOf(key)[2], byQuery.shape()[3]},
                    isOnlyBlock() ? element : wide);
  }

  void expandBlock() override {
    SmallVector<int64_t> shape = getScoreShape();
    Tensor attended = evaluate(mask.getTerms(), shape), kept = evaluate(getKept(), shape);
    Tensor scores = pairUp(ofQueries(query), ofKeys(key)) * scale;
    if (bias)
      scores = scores + getBias(shape).widened();
    scores = select(attended, scores, scores.filled(-INFINITY));
    auto byRow = [&](const Tensor &x) { return x.broadcastLeading(shape); };
    auto weigh = [&](const Tensor &shift) { return (scores - byRow(shift)).map<ap::ExpOp>(); };
    auto drop = [&](const Tensor &x) { return where(kept, x * keepScale); };

    if (!isGradient()) {
      Tensor shift = asShift(scores.reduce(Combiner::Max, {KeyDim}));
      Tensor weights = weigh(shift), sum = weights.sum({KeyDim});
      append(LogSumExp, QueryDim, shift + sum.map<ap::LogOp>());
      weights = weights * byRow(where(sum.is(Predicate::Ne, 0), 1 / sum));
      append(Output, 1, sumKeys(drop(weights), ofKeys(value)));
      return;
    }
    Tensor weights = weigh(asShift(getLogSumExp())), gradient = ofQueries(outputGradient);
    add(OfValue, 1, sumQueries(drop(weights), gradient));
    Tensor mean = (gradient.widened() * ofQueries(output).widened()).sum({3});
    Tensor ofWeights = drop(pairUp(gradient, ofKeys(value)));
    Tensor ofScores = weights * (ofWeights - byRow(mean.transpose({0, 2, 1})));
    Tensor scaled = (ofScores * scale).to(element);
    if (biasGradient)
      addBiasGradient(ofScores);
    append(OfQuery, 1, sumKeys(scaled, ofKeys(key)));
    add(OfKey, 1, sumQueries(scaled, ofQueries(query)));
  }
};

} // namespace

void expandBlockwise(Operation *op, exec::ExpansionOp expansion) {
  BlockwiseExpander(op, expansion).expand();
}

} // namespace autopar
