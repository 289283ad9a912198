#include "autopar/Dialect/Exec.h"

#include <bit>

namespace autopar::exec {

LogicalResult FusedAttentionOp::verify() {
  Type element = elementOf(getQuery());
  for (Value tensor : std::array<Value, 5>{getQuery(), getKey(), getValue(), getBias(), getKept()})
    if (tensor &&
        (rankOf(tensor) != 4 || elementOf(tensor) != element || getByteWidth(element) != 2))
      return emitOpError("needs 4-D tensors of one 16-bit type");
  ArrayRef<int64_t> query = shapeOf(getQuery());
  if (getCausal() ? query[1] != shapeOf(getKey())[1] || getWindow() < 0 : getWindow() != 0)
    return emitOpError("needs as many queries as keys if causal, and to be causal for a window");

  Type output = resize(getTensorType(getQuery()), 3, shapeOf(getValue())[3]);
  Type sums = RankedTensorType::get({query[0], query[2], query[1]}, getAccumulatorType(element));
  SmallVector<Type> saved, results{output, sums};
  if (!getSaved().empty()) {
    saved = {output, sums, output};
    results = {getQuery().getType(), getKey().getType(), getValue().getType()};
    if (getBias() && getNumResults() > results.size())
      results.push_back(getBias().getType());
  }
  if (!llvm::equal(getSaved().getTypes(), saved) || !llvm::equal(getResultTypes(), results))
    return emitOpError("needs the saved tensors and the results of ap.attention or its gradient");
  return success();
}

SmallVector<int64_t> FusedAttentionOp::getParameters() {
  return {getCausal(),
          getWindow(),
          getBias() != nullptr,
          getKept() != nullptr,
          std::bit_cast<int64_t>(getScale()),
          std::bit_cast<int64_t>(getKeepScale())};
}

bool FusedAttentionOp::acceptsStrides(unsigned operand, ArrayRef<int64_t> strides) {
  ArrayRef<int64_t> shape = shapeOf(getOperand(operand));
  if (operand >= 3 + getSaved().size() || shape.size() != 4)
    return false;
  return strides[3] == 1 && llvm::all_of(llvm::seq(3), [&](int dim) {
           return shape[dim] == 1 || (strides[dim] > 0 && strides[dim] % elementAlignment == 0);
         });
}

/// The forward form needs next to nothing. The gradient keeps sums for each query and the queries'
/// gradient in f32, and some engines keep both again, in whole tiles. Where heads share keys, the
/// gradients of the keys and values are first made for each head.
int64_t FusedAttentionOp::getWorkspaceBytes(const Target &) {
  constexpr int64_t fixedBytes = 8192, tile = 128, tileWidth = 64;
  if (getSaved().empty())
    return fixedBytes;
  auto roundUp = [](int64_t size, int64_t step) {
    return step * llvm::divideCeilSigned(size, step);
  };
  ArrayRef<int64_t> query = shapeOf(getQuery()), value = shapeOf(getValue());
  int64_t queries = roundUp(query[1], tile), keys = value[1];
  int64_t perHead =
      query[1] * (query[3] + 1) * 4 + queries * (roundUp(query[3], tileWidth) + 2) * 4;
  if (value[2] != query[2])
    perHead += keys * (query[3] + value[3]) * 2;
  if (getNumResults() > 3)
    perHead += queries * roundUp(keys, tile) * 2;
  return fixedBytes + query[0] * query[2] * perHead;
}

} // namespace autopar::exec
