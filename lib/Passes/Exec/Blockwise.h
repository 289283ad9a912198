#ifndef AUTOPAR_LIB_PASSES_EXEC_BLOCKWISE_H
#define AUTOPAR_LIB_PASSES_EXEC_BLOCKWISE_H

#include "autopar/Dialect/Ops.h"
#include "autopar/executable.pb.h"

namespace autopar {

/// An attention op, or its gradient, as a fused entry of kernels and products.
struct Blockwise {
  OwningOpRef<ModuleOp> module;
  ap::EntryOp entry;
  /// Each global of the module stands for the memory of an operand or a result of the op.
  SmallVector<std::pair<std::string, Value>> tensors;
  proto::Attention::Pattern pattern = proto::Attention::OTHER;
};

struct Signature {
  /// Equal for two ops of one context only if they expand alike.
  std::vector<intptr_t> key;
  /// The memories of its operands and results, each once.
  SmallVector<Value> tensors;
};

Signature getSignature(Operation *op);

/// The op is in a fused entry, and is left as it is.
Blockwise expandAttention(Operation *op);

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_EXEC_BLOCKWISE_H
