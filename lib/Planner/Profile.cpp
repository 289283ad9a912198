#include "Profile.h"

#include "Analysis/Heads.h"
#include "Analysis/StackedWeights.h"
#include "Passes/Training/Optimizer/Groups.h"
#include "autopar/Analysis/Kernel.h"
#include "autopar/Analysis/Masks.h"
#include "autopar/Analysis/TensorSplit.h"
#include "autopar/Dialect/Experts.h"
#include "autopar/Target/Executable/Writer.h"

namespace autopar {
namespace {

class Profiler {
public:
  Profiler(ModuleOp module, ap::EntryOp entry)
      : entry(entry), symbols(module), split(findTensorSplit(module)),
        activations(findActivationOps(entry, symbols)) {
    profile.moments = countMoments(module, dist::getStrategy(module).optimizer());
    // Logits exist for a block of tokens at a time, and so count as kept already.
    for (ArrayRef<ap::DotOp> heads : findHeads(entry, symbols))
      for (ap::DotOp head : heads) {
        kept.insert(head);
        profile.headShare += head.getFlops();
      }
    auto flops = llvm::map_range(*entry.getBody(), [](Operation &op) { return ap::getFlops(&op); });
    profile.headShare /= std::max(llvm::sum_of(flops, 0.0), 1.0);
    for (const TensorSplit::Sum &sum : split.sums)
      sums[sum.op].push_back(static_cast<double>(sum.bytes));
    for (ap::GlobalOp global : module.getOps<ap::GlobalOp>())
      if (global.getKind() == ap::GlobalKind::Input)
        for (auto [size, most] :
             llvm::zip(global.getType().getShape(), std::array{&profile.rows, &inputLength}))
          *most = std::max(*most, size);
  }

  Profile run() {
    std::optional<StringRef> current;
    DenseSet<StringRef> seen;
    for (Operation &op : *entry.getBody()) {
      ++profile.numOps;
      if (!activations.contains(&op))
        continue;
      // The ops between two modules belong to the first.
      StringRef path = getBlockOrModule(&op);
      bool isInBlock = !getBlock(&op).empty();
      bool starts = isInBlock || llvm::any_of(op.getOperands(), [&](Value operand) {
                      return findWeight(operand, symbols);
                    });
      // Outside the blocks, a module may be cut before each of its matmuls.
      bool isAnother = !isInBlock && piece.flops > 0 && ap::getFlops(&op) > 0 && !piece.isBlock;
      if (!current || (starts && (isAnother || !seen.contains(path)))) {
        if (current)
          finishPiece();
        seen.insert(*(current = path));
        piece.isBlock = isInBlock;
        if (piece.isBlock)
          profile.blocks.push_back(path.str());
      }
      add(&op);
    }
    finishPiece();
    profile.splitsTensors = !split.weights.empty();
    return std::move(profile);
  }

private:
  int64_t getFactor(Operation *op) const {
    for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
      if (int64_t size = split.values.lookup(value))
        return size;
    return 1;
  }

  void keep(Value value) {
    value = getViewBase(value);
    if (activations.contains(value.getDefiningOp()) && kept.insert(value).second)
      (split.values.contains(value) ? piece.activations.split : piece.activations.replicated) +=
          static_cast<double>(bytesOf(value));
  }

  void addWeight(ap::GlobalOp weight, Profile::WeightKind kind) {
    if (!weights.insert(weight).second)
      return;
    bool isTrained =
        weight.getKind() == ap::GlobalKind::Parameter && entry.getLabel() == ap::trainEntry;
    Profile::Amount &amount = isTrained ? piece.weights[kind].trained : piece.weights[kind].frozen;
    (split.weights.contains(weight) ? amount.split : amount.replicated) +=
        static_cast<double>(weight.getType().getNumElements());
    profile.weightBytes = static_cast<double>(getByteWidth(weight.getType().getElementType()));
  }

  void addMatmul(Operation *op) {
    Value lhs = op->getOperand(0), rhs = op->getOperand(1), result = op->getResult(0);
    // The operand with fewer elements stands for the weight.
    double flops = ap::getFlops(op);
    auto k = flops / 2 / static_cast<double>(sizeOf(result));
    double n = static_cast<double>(std::min(sizeOf(lhs), sizeOf(rhs))) / k;
    for (Value operand : {lhs, rhs})
      if (findWeight(operand, symbols))
        n = static_cast<double>(sizeOf(operand)) / k;
    double rows = static_cast<double>(sizeOf(result)) / n;
    if (getFactor(op) > 1 && !split.values.contains(result))
      std::swap(n, k);
    piece.matmuls.push_back({getDType(elementOf(lhs)), rows, n, k, getFactor(op)});
  }

  void addExperts(ap::ExpertsOp op) {
    auto real = [](int64_t size) { return static_cast<double>(size); };
    ExpertsParts parts(op);
    int64_t factor = 1, inner = parts.isLinear() && !split.values.contains(op) ? parts.h : parts.f;
    for (ap::GlobalOp weight : findExpertWeights(op, symbols, activations)) {
      addWeight(weight, Profile::Stacked);
      factor = split.weights.contains(weight) ? inner : factor;
    }
    piece.experts.push_back({getDType(elementOf(op)), parts.e, real(parts.t), parts.getEvenRows(),
                             real(parts.g * parts.f), real(parts.h),
                             op.getDown() ? real(parts.f) : 0, real(parts.o), factor});
    profile.numExperts = std::max(profile.numExperts, parts.e);
  }

  void add(Operation *op) {
    auto experts = dyn_cast<ap::ExpertsOp>(op);
    if (experts)
      addExperts(experts);
    for (Value operand : op->getOperands())
      if (ap::GlobalOp weight = findWeight(operand, symbols))
        addWeight(weight, Profile::Dense);
    llvm::append_range(piece.sums, sums.lookup(op));
    piece.output = static_cast<double>(bytesOf(op->getResult(0)));
    if (ap::getFlops(op) == 0)
      return;
    piece.flops += ap::getFlops(op);
    if (getFactor(op) > 1)
      piece.factor = std::min(piece.factor, getFactor(op));
    for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
      keep(value);
    if (ap::isMatmul(op) && !experts)
      return addMatmul(op);
    if (auto attention = dyn_cast<ap::AttentionOp>(op)) {
      auto size = [](Value x, int dim) { return static_cast<double>(shapeOf(x)[dim]); };
      Value query = attention.getQuery(), value = attention.getValue();
      auto distinct = [](Value x) {
        return static_cast<double>(std::min(bytesOf(x), bytesOf(getViewBase(x))));
      };
      // A model may drop a token, or add some of its own.
      if (int64_t queries = shapeOf(query)[1];
          2 * queries > inputLength && queries < 2 * inputLength)
        profile.length = inputLength;
      piece.attentions.push_back({getDType(elementOf(query)), size(query, 0) * size(query, 2),
                                  size(query, 1), size(value, 1), size(query, 3), size(value, 3),
                                  MaskTerms(op).isCausal(), getFactor(op),
                                  distinct(query) + distinct(attention.getOutput()),
                                  distinct(attention.getKey()) + distinct(value)});
    }
  }

  void finishPiece() {
    auto known = llvm::find(profile.kinds, piece);
    profile.pieces.push_back(static_cast<int>(known - profile.kinds.begin()));
    if (known == profile.kinds.end())
      profile.kinds.push_back(piece);
    piece = {};
  }

  ap::EntryOp entry;
  SymbolTable symbols;
  TensorSplit split;
  DenseSet<Operation *> activations;
  DenseMap<Operation *, SmallVector<double, 1>> sums;
  DenseSet<Value> kept;
  DenseSet<ap::GlobalOp> weights;
  int64_t inputLength = 1;
  Profile profile;
  Profile::Piece piece;
};

} // namespace

Profile findProfile(ModuleOp module) { return Profiler(module, ap::findStep(module)).run(); }

} // namespace autopar
