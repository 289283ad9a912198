// Philox-4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).

#include "autopar/Dialect/Ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace autopar::ap {

/// `x` holds the index, the step, the seed and the identity. Each 32-bit word lives in a 64-bit
/// lane, where one instruction gives both halves of a product.
Value PhiloxOp::emit(Arithmetic &b, ValueRange x) {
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

  auto hasBit = [&](int64_t bit) {
    return b.compare(Predicate::Ne, b.make<arith::AndIOp>(x[0], b.integer(bit)), b.integer(0));
  };
  Value isOdd = hasBit(1);
  Value word =
      b.select(hasBit(2), b.select(isOdd, words[3], words[2]), b.select(isOdd, words[1], words[0]));
  Arithmetic narrow = b.of(b.getBuilder().getI32Type()), real = b.of(b.getBuilder().getF32Type());
  Value top = b.convert(shift(low(word), 8), narrow.getElement());
  return b.make<arith::MulFOp>(narrow.convert(top, real.getElement()), real.constant(0x1p-24));
}

Tensors PhiloxOp::buildGradient(const Backward &) { return {}; }

} // namespace autopar::ap
