// Philox-4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).

#include "autopar/Dialect/Ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace autopar::ap {

constexpr int64_t numWords = 4;

/// `x` holds the index, the step, the seed and the identity. Each 32-bit word lives in the low half
/// of a 64-bit lane, where one instruction gives both halves of a product.
static std::array<Value, numWords> computeWords(const Arithmetic &b, ValueRange x) {
  auto low = [&](Value v) { return b.make<arith::AndIOp>(v, b.integer(0xffffffff)); };
  auto shift = [&](Value v, int bits) { return b.make<arith::ShRUIOp>(v, b.integer(bits)); };
  auto mix = [&](Value product, Value word, Value key) {
    return b.make<arith::XOrIOp>(b.make<arith::XOrIOp>(shift(product, 32), word), key);
  };

  // Only the low half of each word matters, so it is masked where it is used.
  std::array<Value, 4> words{shift(x[0], 2), shift(x[0], 34), x[1], x[3]};
  std::array<Value, 2> key{x[2], shift(b.make<arith::XOrIOp>(x[2], x[3]), 32)};
  for (int round = 0; round < 10; ++round) {
    Value first = b.make<arith::MulIOp>(low(words[0]), b.integer(0xd2511f53));
    Value second = b.make<arith::MulIOp>(low(words[2]), b.integer(0xcd9e8d57));
    words = {mix(second, words[1], key[0]), second, mix(first, words[3], key[1]), first};
    key = {b.make<arith::AddIOp>(key[0], b.integer(0x9e3779b9)),
           b.make<arith::AddIOp>(key[1], b.integer(0xbb67ae85))};
  }
  return words;
}

static Value computeEachLane(const Arithmetic &b, ValueRange x) {
  std::array<Value, numWords> words = computeWords(b, x);
  auto hasBit = [&](int64_t bit) {
    return b.compare(Predicate::Ne, b.make<arith::AndIOp>(x[0], b.integer(bit)), b.integer(0));
  };
  Value isOdd = hasBit(1);
  Value word =
      b.select(hasBit(2), b.select(isOdd, words[3], words[2]), b.select(isOdd, words[1], words[0]));
  return b.convert(word, b.getBuilder().getI32Type());
}

/// Neighbouring lanes usually hold the four indices of one counter, and then share its words. Where
/// they do not, a loop takes one lane of each four at a time, which keeps the code short.
static Value computeByFours(const Arithmetic &b, ValueRange x, int64_t lanes) {
  ImplicitLocOpBuilder &builder = b.getBuilder();
  auto shuffle = [&](Value first, Value second, int64_t count, auto getLane) {
    return b.make<vector::ShuffleOp>(first, second, llvm::map_to_vector(llvm::seq(count), getLane));
  };
  auto getLeaders = [&](Value v) {
    return shuffle(v, v, lanes, [](int64_t lane) { return lane - lane % numWords; });
  };
  int64_t groups = lanes / numWords;
  Arithmetic group(builder, b.getElement(), groups), narrow = b.of(builder.getI32Type());
  auto takeLeaders = [&](ValueRange vectors) {
    return llvm::map_to_vector(vectors, [&](Value v) {
      return groups == 1 ? b.make<vector::ExtractOp>(v, 0)
                         : shuffle(v, v, groups, [](int64_t lane) { return lane * numWords; });
    });
  };
  auto spread = [&](Value v) {
    v = group.convert(v, narrow.getElement());
    return groups == 1 ? b.make<vector::BroadcastOp>(narrow.getRegisterType(), v)
                       : shuffle(v, v, lanes, [](int64_t lane) { return lane / numWords; });
  };
  Value places = b.make<arith::ConstantOp>(
      DenseElementsAttr::get(cast<ShapedType>(b.getRegisterType()),
                             ArrayRef<int64_t>(llvm::map_to_vector(
                                 llvm::seq(lanes), [](int64_t lane) { return lane % numWords; }))));
  auto isPlace = [&](Value place) { return b.compare(Predicate::Eq, places, place); };

  Value counters = b.make<arith::AndIOp>(getLeaders(x[0]), b.integer(-numWords));
  Value fits =
      b.make<arith::AndIOp>(b.compare(Predicate::Eq, x[0], b.make<arith::OrIOp>(counters, places)),
                            b.compare(Predicate::Eq, x[1], getLeaders(x[1])));
  auto shareWords = [&](OpBuilder &, Location) {
    Value result = narrow.integer(0);
    for (auto [place, word] : llvm::enumerate(computeWords(group, takeLeaders(x))))
      result = b.select(isPlace(b.integer(static_cast<int64_t>(place))), spread(word), result);
    scf::YieldOp::create(builder, result);
  };
  auto takeTurn = [&](OpBuilder &, Location, Value place, ValueRange carried) {
    auto rotate = [&](Value v) {
      return shuffle(v, v, lanes, [&](int64_t lane) { return (lane + 1) % lanes; });
    };
    Value word = computeEachLane(group, takeLeaders({carried[1], carried[2], x[2], x[3]}));
    Value isTurn = isPlace(b.make<vector::BroadcastOp>(b.getRegisterType(), place));
    scf::YieldOp::create(builder, ValueRange{b.select(isTurn, spread(word), carried[0]),
                                             rotate(carried[1]), rotate(carried[2])});
  };
  auto takeTurns = [&](OpBuilder &, Location) {
    Arithmetic index(builder, b.getElement(), 1);
    auto loop =
        scf::ForOp::create(builder, index.integer(0), index.integer(numWords), index.integer(1),
                           ValueRange{narrow.integer(0), x[0], x[1]}, takeTurn);
    scf::YieldOp::create(builder, loop.getResult(0));
  };
  return scf::IfOp::create(builder, b.make<vector::ReductionOp>(vector::CombiningKind::AND, fits),
                           shareWords, takeTurns)
      .getResult(0);
}

static Value toUniform(const Arithmetic &b, Value word) {
  Arithmetic narrow = b.of(b.getBuilder().getI32Type()), real = b.of(b.getBuilder().getF32Type());
  Value top = b.make<arith::ShRUIOp>(word, narrow.integer(8));
  return b.make<arith::MulFOp>(narrow.convert(top, real.getElement()), real.constant(0x1p-24));
}

Value PhiloxOp::emit(Arithmetic &b, ValueRange x) { return toUniform(b, computeEachLane(b, x)); }

Value PhiloxOp::emitForThread(Arithmetic &b, ValueRange x) {
  auto vector = dyn_cast<VectorType>(x[0].getType());
  if (!vector || vector.getNumElements() % numWords != 0)
    return emit(b, x);
  return toUniform(b, computeByFours(b, x, vector.getNumElements()));
}

Tensors PhiloxOp::buildGradient(const Backward &) { return {}; }

} // namespace autopar::ap
