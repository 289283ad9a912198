#include "autopar/Dialect/Matrices.h"
#include "autopar/Dialect/Ops.h"

#define GET_OP_CLASSES
#include "autopar/Dialect/Matmul.cpp.inc"

namespace autopar::ap {

std::array<std::string, 3> DotOp::getLetters() { return splitEquation(getEquation()); }

std::string DotOp::getMaskLetters() {
  return getEquation().split("->").first.split(',').second.split(',').second.trim().str();
}

static Value findExtra(DotOp op, function_ref<bool(Value)> isWanted) {
  auto found = llvm::find_if(op.getExtras(), isWanted);
  return found == op.getExtras().end() ? nullptr : *found;
}

Value DotOp::getMask() {
  return findExtra(*this, [](Value x) { return elementOf(x).isInteger(1); });
}

Value DotOp::getAddend() {
  return findExtra(*this, [&](Value x) { return x.getType() == getType(); });
}

Value DotOp::getBias() {
  return findExtra(*this, [&](Value x) { return elementOf(x).isFloat() && x != getAddend(); });
}

OpOperand *DotOp::getTotal(OpResult) {
  return getAddend() ? &getOperation()->getOpOperands().back() : nullptr;
}

int64_t DotOp::getSize(char letter) {
  auto [lhs, rhs, result] = getLetters();
  size_t dim = lhs.find(letter);
  return dim != std::string::npos ? shapeOf(getLhs())[dim] : shapeOf(getRhs())[rhs.find(letter)];
}

bool DotOp::isPlain() { return getExtras().empty() && elementOf(*this) == elementOf(getLhs()); }

/// Each letter once, in the order of first appearance.
static std::string getAlphabet(const std::array<std::string, 3> &letters) {
  std::string alphabet;
  for (char letter : letters[0] + letters[1])
    if (!llvm::is_contained(alphabet, letter))
      alphabet += letter;
  return alphabet;
}

LogicalResult DotOp::verify() {
  std::array<std::string, 3> letters = getLetters();
  std::string all = llvm::join(letters, "");
  if (!getEquation().contains(',') || !getEquation().contains("->") ||
      !llvm::all_of(all, llvm::isAlpha) || getEquation().count(',') != (getMask() ? 2 : 1))
    return emitOpError() << R"(needs an equation such as "mk,kn->mn", not ")" << getEquation()
                         << '"';
  std::array<Value, 3> tensors{getLhs(), getRhs(), getResult()};
  for (auto [names, tensor] : llvm::zip_equal(letters, tensors)) {
    if (std::ssize(names) != rankOf(tensor))
      return emitOpError() << "has the letters '" << names << "' for " << tensor.getType();
    for (char letter : names)
      if (llvm::count(names, letter) > 1 || llvm::count(all, letter) < 2)
        return emitOpError() << "needs '" << letter << "' once in each of two or three tensors";
  }
  for (auto [names, tensor] : llvm::zip_equal(letters, tensors))
    for (auto [letter, size] : llvm::zip_equal(names, shapeOf(tensor)))
      if (size != getSize(letter))
        return emitOpError() << "gives '" << letter << "' the sizes " << getSize(letter) << " and "
                             << size;
  Type element = elementOf(getLhs());
  if (elementOf(getRhs()) != element ||
      (elementOf(*this) != element && elementOf(*this) != getAccumulatorType(element)))
    return emitOpError("requires the same element type for all operands and results");
  if (getBias() &&
      (rankOf(*this) == 0 || getBias().getType() != getType().clone(shapeOf(*this).take_back())))
    return emitOpError("needs a bias like the last dimension of its result");
  if (getExtras().size() != (getMask() ? 1U : 0U) + (getAddend() || getBias() ? 1U : 0U) ||
      (getMask() && getMask() != getExtras().front()))
    return emitOpError("takes at most a mask, and then an addend or a bias");
  if (!getMask())
    return success();
  Matrices matrices(*this);
  std::string masked = getMaskLetters();
  if (!matrices.batch.empty() || masked.empty() ||
      !llvm::is_contained({matrices.m, matrices.n, matrices.k}, masked))
    return emitOpError("needs a mask along the rows, the columns or the terms of a single matmul");
  return verifyShape(*this, "a mask", getMask(),
                     llvm::map_to_vector(masked, [&](char letter) { return getSize(letter); }));
}

ShardingRule DotOp::getShardingRule() {
  ShardingRule rule(*this);
  std::array<std::string, 3> letters = getLetters();
  for (char letter : getAlphabet(letters)) {
    ShardingRule::Index index;
    for (unsigned tensor = 0; tensor < 3; ++tensor)
      if (size_t dim = letters[tensor].find(letter); dim != std::string::npos)
        index.push_back({tensor < 2 ? tensor : getNumOperands(), static_cast<int64_t>(dim)});
    if (size_t dim = getMaskLetters().find(letter); dim != std::string::npos)
      index.push_back({2, static_cast<int64_t>(dim)});
    rule.addIndex(std::move(index));
  }
  if (!getBias() && !getAddend()) {
    rule.addLinear({0});
    rule.addLinear({1});
  }
  return rule;
}

double DotOp::getFlops() {
  double flops = 2;
  for (char letter : getAlphabet(getLetters()))
    flops *= static_cast<double>(getSize(letter));
  return flops;
}

Tensors DotOp::buildGradient(const Backward &at) {
  auto [lhs, rhs, result] = getLetters();
  auto multiply = [&](const Tensor &x, StringRef xLetters, const Tensor &y, StringRef yLetters,
                      StringRef letters, Value like) {
    if (!getMask())
      return dot(x, xLetters, y, yLetters, letters);
    return x.make<DotOp>(
        like.getType(), (xLetters + "," + yLetters + "," + getMaskLetters() + "->" + letters).str(),
        x, y, ValueRange{at.operands[2]});
  };
  return {multiply(at.gradient, result, at.operands[1], rhs, lhs, getLhs()),
          multiply(at.operands[0], lhs, at.gradient, result, rhs, getRhs())};
}

static LogicalResult absorbOperandTranspose(DotOp op, PatternRewriter &rewriter) {
  for (unsigned number : {0, 1}) {
    auto transpose = op.getOperand(number).getDefiningOp<TransposeOp>();
    if (!transpose || !op.isPlain())
      continue;
    std::array<Value, 2> operands{op.getLhs(), op.getRhs()};
    std::array<std::string, 3> letters = op.getLetters();
    operands[number] = transpose.getInput();
    for (auto [letter, dim] : llvm::zip_equal(std::string(letters[number]), transpose.getDims()))
      letters[number][dim] = letter;
    return rebuild(op, rewriter, [&](TensorBuilder &builder) {
      return dot({builder, operands[0]}, letters[0], {builder, operands[1]}, letters[1],
                 letters[2]);
    });
  }
  return failure();
}

/// Absorbs only a matrix's transpose: code generation itself puts one after a matmul whose result
/// has an order that no library can write.
static LogicalResult absorbResultTranspose(TransposeOp op, PatternRewriter &rewriter) {
  auto matmul = op.getInput().getDefiningOp<DotOp>();
  if (!matmul || !matmul.isPlain() || !matmul->hasOneUse() || rankOf(op) != 2)
    return failure();
  std::array<std::string, 3> letters = matmul.getLetters();
  auto order = pick(letters[2], op.getDims());
  return rebuild(op, rewriter, [&](TensorBuilder &builder) {
    builder.setSite(matmul);
    return dot({builder, matmul.getLhs()}, letters[0], {builder, matmul.getRhs()}, letters[1],
               StringRef(order.data(), order.size()));
  });
}

/// Libraries multiply floating-point matrices. Other matmuls are a multiplication and a sum.
static LogicalResult expandToLoops(DotOp op, PatternRewriter &rewriter) {
  std::array<std::string, 3> letters = op.getLetters();
  std::string alphabet = getAlphabet({letters[2], letters[0], ""});
  if (!op.isPlain() || (elementOf(op).isFloat() && alphabet != letters[2]))
    return failure();
  auto shape = llvm::map_to_vector(alphabet, [&](char letter) { return op.getSize(letter); });
  return rebuild(op, rewriter, [&](TensorBuilder &builder) {
    auto spread = [&](unsigned number) {
      auto dims = llvm::map_to_vector(letters[number], [&](char letter) {
        return static_cast<int64_t>(alphabet.find(letter));
      });
      return Tensor(builder, op.getOperand(number)).broadcast(shape, dims);
    };
    Tensor lhs = spread(0);
    return (lhs * spread(1)).sum(dimRange(rankOf(op), std::ssize(shape)));
  });
}

void DotOp::getCanonicalizationPatterns(RewritePatternSet &patterns, MLIRContext *) {
  patterns.add(absorbOperandTranspose);
  patterns.add(absorbResultTranspose);
  patterns.add(expandToLoops);
}

} // namespace autopar::ap
