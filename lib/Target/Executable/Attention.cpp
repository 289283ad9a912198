// How an entry's writer describes attention to the runtime.

#include "EntryWriter.h"

#include "Passes/Exec/Blockwise.h"

namespace autopar {

/// Calls `visit` for every buffer of a launch, a product, a copy or a zero.
static void forEachBuffer(proto::Instruction &instruction,
                          function_ref<void(proto::Buffer &)> visit) {
  if (instruction.has_launch()) {
    llvm::for_each(*instruction.mutable_launch()->mutable_arguments(), visit);
  } else if (instruction.has_product()) {
    proto::Product &product = *instruction.mutable_product();
    for (proto::View *view :
         {product.mutable_lhs(), product.mutable_rhs(), product.mutable_result()})
      visit(*view->mutable_buffer());
  } else if (instruction.has_copy()) {
    visit(*instruction.mutable_copy()->mutable_source());
    visit(*instruction.mutable_copy()->mutable_target());
  } else {
    visit(*instruction.mutable_zero());
  }
}

/// Each layer's attention is the same but for its tensors. So it is written once, with tensor i in
/// frame i + 1 at an offset that is as aligned as the real one, and then moved to each layer's.
void EntryWriter::writeBlockwise(Operation *op, proto::Attention &attention) {
  auto [key, tensors] = getSignature(op);
  SmallVector<proto::Buffer> real, standIns;
  for (Value tensor : tensors) {
    const proto::Buffer &own = real.emplace_back(memory.get(tensor));
    auto alignment = static_cast<int64_t>(llvm::MinAlign(own.offset() | own.step(), 64));
    standIns.emplace_back(makeBuffer(proto::Buffer::SCRATCH, alignment, own.bytes()))
        .set_frame(static_cast<int32_t>(real.size()));
    key.push_back(alignment);
  }
  auto [known, isNew] = blockwiseForms.try_emplace(key);
  if (isNew) {
    Blockwise blockwise = expandAttention(op);
    llvm::StringMap<proto::Buffer> buffers;
    for (auto &[global, tensor] : blockwise.tensors)
      buffers[global] = standIns[llvm::find(tensors, tensor) - tensors.begin()];
    ProgramMemory part(program, std::move(buffers));
    EntryWriter writer(blockwise.entry, part, backend);
    *known->second.mutable_blockwise() = writer.write().instructions();
    known->second.set_pattern(blockwise.pattern);
    backend.reserveWorkspace(writer.getMemory().getScratchEnd());
    backend.keep(std::move(blockwise.module));
  }
  attention.MergeFrom(known->second);
  for (proto::Instruction &instruction : *attention.mutable_blockwise()) {
    instruction.clear_location();
    forEachBuffer(instruction, [&](proto::Buffer &buffer) {
      if (buffer.frame() == 0)
        return;
      int64_t skipped = buffer.offset() - standIns[buffer.frame() - 1].offset(),
              bytes = buffer.bytes();
      buffer = real[buffer.frame() - 1];
      buffer.set_offset(buffer.offset() + skipped);
      buffer.set_bytes(bytes);
    });
  }
}

/// A view of [batch, position, head, width] as [batch, head, position, width].
static proto::View byHead(proto::View view, Value tensor) {
  view.set_strides(3, 1);
  if (shapeOf(tensor)[1] == 1)
    view.set_strides(1, shapeOf(tensor)[3]);
  view.mutable_strides()->SwapElements(1, 2);
  return view;
}

template <typename Op>
proto::Attention &EntryWriter::addAttention(Op op) {
  proto::Attention &attention = *addInstruction(op).mutable_attention();
  ArrayRef<int64_t> query = shapeOf(op.getQuery()), value = shapeOf(op.getValue());
  attention.set_dtype(getDType(elementOf(op.getQuery())));
  attention.set_batch(query[0]);
  attention.set_queries(query[1]);
  attention.set_heads(query[2]);
  attention.set_key_width(query[3]);
  attention.set_keys(value[1]);
  attention.set_value_width(value[3]);
  attention.set_is_causal(hasCausalMask(op));
  attention.set_scale(op.getScale());
  attention.set_keep_scale(op.getKeepScale());
  *attention.mutable_query() = byHead(getView(op.getQuery()), op.getQuery());
  *attention.mutable_key() = byHead(getView(op.getKey()), op.getKey());
  *attention.mutable_value() = byHead(getView(op.getValue()), op.getValue());
  *attention.mutable_output() = byHead(getView(op.getOutput()), op.getOutput());
  *attention.mutable_log_sum_exp() = memory.get(op.getLogSumExp());
  if (op.getBias())
    *attention.mutable_bias() = getView(op.getBias());
  if (backend.isGpu())
    writeBlockwise(op, attention);
  else if (kernels.contains(op))
    *attention.mutable_mask() =
        backend.launch(kernels.at(op), getArguments(op, op.getMaskInputs()), 0).front();
  return attention;
}

void EntryWriter::write(ap::AttentionOp op) { addAttention(op); }

void EntryWriter::write(ap::AttentionGradOp op) {
  proto::Attention &attention = addAttention(op);
  auto getHeads = [&](Value tensor) { return byHead(getView(tensor), tensor); };
  *attention.mutable_output_gradient() = getHeads(op.getOutputGradient());
  *attention.mutable_query_gradient() = getHeads(op.getQueryGradient());
  *attention.mutable_key_gradient() = getHeads(op.getKeyGradient());
  *attention.mutable_value_gradient() = getHeads(op.getValueGradient());
  if (op.getBiasGradient())
    *attention.mutable_bias_gradient() = getView(op.getBiasGradient());
}

} // namespace autopar
