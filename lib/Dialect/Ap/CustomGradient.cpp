#include "autopar/Dialect/Ops.h"

#define GET_OP_CLASSES
#include "autopar/Dialect/CustomGradient.cpp.inc"

namespace autopar::ap {

ShardingRule CustomGradientOp::getShardingRule() { return getElementwiseRule(*this); }
ShardingRule GradientOfOp::getShardingRule() { return getElementwiseRule(*this); }
ShardingRule PassGradientOp::getShardingRule() { return getElementwiseRule(*this); }

} // namespace autopar::ap
