#include "Digits.h"

namespace autopar {

/// The digit among some flattened dimensions of which it is the factor {inner, size}.
static std::optional<Digit> locateDigit(const ShardingRule &rule, const ShardingRule::Dims &dims,
                                        int64_t inner, int64_t size) {
  ArrayRef<int64_t> shape = rule.getShape(dims);
  for (int64_t dim = dims.count - 1; dim >= 0 && shape[dim] > 0; --dim) {
    if (shape[dim] % (inner * size) == 0)
      return Digit{dims.first + dim, inner, size};
    if (inner % shape[dim] != 0)
      break;
    inner /= shape[dim];
  }
  return std::nullopt;
}

std::optional<OpDigits> followDigit(Operation *op, unsigned tensor, const Digit &digit) {
  auto shardable = dyn_cast<ShardableOp>(op);
  if (!shardable)
    return std::nullopt;
  ShardingRule rule = shardable.getShardingRule();
  for (const ShardingRule::Index &index : rule.getIndices()) {
    const auto *own = llvm::find_if(index, [&](const ShardingRule::Dims &dims) {
      return dims.tensor == tensor && dims.first <= digit.dim &&
             digit.dim < dims.first + dims.count;
    });
    if (own == index.end())
      continue;
    int64_t inner =
        digit.inner * llvm::product_of(rule.getShape(*own).drop_front(digit.dim - own->first + 1));
    OpDigits digits(op->getNumOperands() + op->getNumResults());
    for (const ShardingRule::Dims &dims : index) {
      digits[dims.tensor] = locateDigit(rule, dims, inner, digit.size);
      if (!digits[dims.tensor])
        return std::nullopt;
    }
    return digits;
  }
  return std::nullopt;
}

/// `x` with the digit as a dimension of its own, and that dimension. `x` may be a part.
static std::pair<Tensor, int64_t> exposeDigit(const Tensor &x, const Digit &digit, int64_t outer) {
  SmallVector<int64_t> shape(x.shape());
  shape[digit.dim] /= outer * digit.inner;
  if (digit.inner > 1)
    shape.insert(shape.begin() + digit.dim + 1, digit.inner);
  if (outer > 1)
    shape.insert(shape.begin() + digit.dim, outer);
  return {x.reshape(shape), digit.dim + (outer > 1 ? 1 : 0)};
}

Tensor sliceDigit(const Tensor &x, const Digit &digit, int64_t start, int64_t count) {
  auto [exposed, dim] = exposeDigit(x, digit, x.shape()[digit.dim] / (digit.inner * digit.size));
  return exposed.slice(dim, start, count).reshape(digit.resize(x.type(), count).getShape());
}

Tensor joinDigit(ArrayRef<Tensor> parts, const Digit &digit, RankedTensorType type) {
  SmallVector<Value> exposed;
  int64_t dim = 0, outer = type.getDimSize(digit.dim) / (digit.inner * digit.size);
  for (const Tensor &part : parts)
    std::tie(exposed.emplace_back(), dim) = exposeDigit(part, digit, outer);
  RankedTensorType joined = resize(getTensorType(exposed.front()), dim, digit.size);
  return parts.front().make<ap::ConcatOp>(joined, exposed, dim).reshape(type.getShape());
}

} // namespace autopar
