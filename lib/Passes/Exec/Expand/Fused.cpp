// Attention as calls of cuDNN's fused kernel. cuDNN has options for a causal mask and a window.
// Every other term of the mask is added to the scores, as a bias of 0 and -inf that has only the
// dimensions along which those terms vary. A bias or a dropout mask with a row for each query is
// quadratic in the sequence, so such attention is cut into blocks when they would be large.

#include "Expander.h"
#include "autopar/Analysis/Kernel.h"

namespace autopar {
namespace {

class FusedExpander final : public Expander {
public:
  using Expander::Expander;

private:
  /// A block's masks take at most so many times the memory of all queries, and at most these bytes,
  /// unless that makes too many blocks. cuDNN compiles a kernel for each block's shape.
  static constexpr int64_t mostMaskRatio = 16, mostMaskBytes = 512 << 20, mostBlocks = 32;
  /// Where only blocks can skip keys, there are this many if each gets that many queries.
  static constexpr int64_t skippingBlocks = 4, skippingQueries = 1024;

  /// How the mask's terms reach cuDNN.
  struct Division {
    bool usesBand = false;
    SmallVector<MaskTerm> inBand, inBias;
    /// None if there is no bias.
    ScoreDimSet biasDims;
  };

  /// cuDNN's band starts at the first query and key, so it suits no later block. Nor is it known to
  /// write a bias's gradient in the tiles that it skips.
  Division divideTerms(bool isWhole) const {
    Division division{.usesBand = isWhole && mask.isCausal() && !biasGradient};
    for (const MaskTerm &term : mask.getTerms()) {
      bool isInBand = division.usesBand && mask.followsFromBand(term);
      (isInBand ? division.inBand : division.inBias).push_back(term);
      if (!isInBand)
        division.biasDims |= term.dims;
    }
    for (size_t dim = 0; bias && dim < NumScoreDims; ++dim)
      if (shapeOf(bias)[dim] > 1 || biasGradient)
        division.biasDims.set(dim);
    if (bias || !division.inBias.empty())
      division.biasDims.set(KeyDim);
    return division;
  }

  bool hasDropout() const { return getSplat(getKept()) != 1 || keepScale != 1; }

  int64_t getBlockQueries() const override {
    int64_t batch = shapeOf(query)[0], queries = shapeOf(query)[1], heads = shapeOf(query)[2];
    Division whole = divideTerms(/*isWhole=*/true);
    // A bias's gradient takes two matrices, since cuDNN keeps a copy of it.
    int64_t matrices = batch * heads * ((hasDropout() ? 1 : 0) + (biasGradient ? 2 : 0));
    if (whole.biasDims[QueryDim])
      matrices += (whole.biasDims[BatchDim] ? batch : 1) * (whole.biasDims[HeadDim] ? heads : 1);
    double bytes = static_cast<double>(matrices * getByteWidth(element)) *
                   static_cast<double>(queries) * static_cast<double>(shapeOf(key)[1]);
    auto limit = static_cast<double>(std::min(mostMaskBytes, mostMaskRatio * bytesOf(query)));
    auto blocks = static_cast<int64_t>(std::clamp<double>(std::ceil(bytes / limit), 1, mostBlocks));
    if (!whole.usesBand && mask.getKeys(0, 1) != mask.getKeys(queries - 1, queries))
      blocks = std::max(blocks, std::min(skippingBlocks, queries / skippingQueries));
    return tile * llvm::divideCeilSigned(queries, tile * blocks);
  }

  /// cuDNN multiplies scores by log2(e), so a mask that is spelt with the least finite number would
  /// overflow. A power of two that absorbs every score as well is multiplied exactly.
  Tensor withoutExtremes(const Tensor &x) const {
    if (!element.isBF16())
      return x;
    return select(x.is(Predicate::Eq, -INFINITY), x, x.map<ap::MaxOp>(x.filled(-0x1p100)));
  }

  Tensor makeBias(const Division &division) {
    SmallVector<int64_t> shape = getScoreShape(division.biasDims);
    Tensor own = bias ? withoutExtremes(getBias(shape))
                      : Tensor::splat(builder, RankedTensorType::get(shape, element), 0);
    return select(evaluate(division.inBias, shape), own, own.filled(-INFINITY));
  }

  /// Whether each row of the scores attends to any key, with the dimensions that this varies along.
  Tensor findAttendingRows(const Division &division, const Tensor &added) {
    ScoreDimSet dims = division.biasDims;
    for (const MaskTerm &term : division.inBand)
      dims |= term.dims;
    SmallVector<int64_t> shape = getScoreShape(dims);
    Tensor attended = added.broadcastLeading(shape).is(Predicate::Ne, -INFINITY);
    return (attended & evaluate(division.inBand, shape)).reduce(Combiner::Max, {KeyDim});
  }

  /// Copies a view that starts at an address that cuDNN does not take.
  Tensor aligned(const Tensor &x) {
    std::optional<StridedView> view = getStridedView(x);
    if (!view || view->offset % exec::FusedAttentionOp::elementAlignment == 0)
      return x;
    return {builder, ap::StopGradientOp::create(builder, x)};
  }

  Tensors callLibrary(const Division &division, const Tensor &added) {
    Tensor q = aligned(ofQueries(query)), k = aligned(ofKeys(key)), v = aligned(ofKeys(value));
    SmallVector<Value> saved;
    SmallVector<Type> types;
    if (isGradient()) {
      saved = {aligned(ofQueries(output)), added ? asShift(getLogSumExp()) : getLogSumExp(),
               aligned(ofQueries(outputGradient))};
      types = {q.type(), k.type(), v.type()};
      if (biasGradient)
        types.push_back(added.type());
    } else {
      types = {resize(getTensorType(output), 1, rows),
               resize(getTensorType(logSumExp), QueryDim, rows)};
    }
    Tensor kept = hasDropout() ? evaluate(getKept(), getScoreShape()).to(element) : Tensor();
    auto call = exec::FusedAttentionOp::create(
        builder, types, q, k, v, saved, added, kept, division.usesBand,
        division.usesBand ? mask.getWindow() : 0, scale, keepScale);
    return llvm::map_to_vector<3>(call->getResults(), [&](Value x) { return Tensor(builder, x); });
  }

  void expandBlock() override {
    Division division = divideTerms(isOnlyBlock());
    Tensor added = division.biasDims.any() ? makeBias(division) : Tensor();
    Tensor attends = added && !isGradient() ? findAttendingRows(division, added) : Tensor();
    Tensors results = callLibrary(division, added);
    if (isGradient()) {
      append(OfQuery, 1, results[OfQuery]);
      add(OfKey, 1, results[OfKey]);
      add(OfValue, 1, results[OfValue]);
      if (biasGradient)
        addBiasGradient(results[OfBias]);
      return;
    }
    // cuDNN does not say what it gives for a row that attends to nothing.
    if (Tensor &result = results[Output], &sums = results[LogSumExp]; attends) {
      result = where(attends.transpose({0, 2, 1}).broadcastLeading(result.shape()), result);
      sums = select(attends.broadcastLeading(sums.shape()), sums, sums.filled(-INFINITY));
    }
    append(Output, 1, results[Output]);
    append(LogSumExp, QueryDim, results[LogSumExp]);
  }
};

} // namespace

std::string findObstacleToFusion(Operation *op, StringRef architecture) {
  AttentionParts parts(op);
  if (Type element = elementOf(parts.query); !element.isBF16() && !element.isF16())
    return std::string("cuDNN's attention takes only bf16 and f16, and this is in ") +
           (element.isF32() ? "f32; set amp, and leave attention out of its black list" : "f64");
  // On other GPUs cuDNN has no kernel for the gradient of wider heads.
  int64_t widest = architecture == "sm_90" ? 256 : 128;
  for (int64_t width : {shapeOf(parts.key)[3], shapeOf(parts.value)[3]}) {
    if (width % exec::FusedAttentionOp::elementAlignment != 0)
      return "the head dimension " + std::to_string(width) + " is no multiple of 8";
    if (width > widest)
      return "the head dimension " + std::to_string(width) + " is above cuDNN's limit for " +
             architecture.str() + ", which is " + std::to_string(widest) +
             (width <= 256 ? "; with cuda_arch sm_90 it is 256" : "");
  }
  return shapeOf(parts.key)[1] == 1 ? "there is only one key" : "";
}

void expandFused(Operation *op, exec::ExpansionOp expansion) {
  FusedExpander(op, expansion).expand();
}

} // namespace autopar
