// How an entry's writer describes library ops to the runtime. Matmuls and attention have
// instructions of their own, which the runtime examines at load. Any other is a call of a routine
// by name.

#include "EntryWriter.h"
#include "autopar/Analysis/Masks.h"
#include "autopar/Dialect/Experts.h"
#include "autopar/Dialect/Matrices.h"
#include "autopar/Executable/Walk.h"
#include "autopar/Target/Executable/Writer.h"

namespace autopar {

proto::Buffer EntryWriter::takeWorkspace(LibraryOp op) {
  int64_t start = workspaceStart;
  return program.backend.takeWorkspace(start, op.getWorkspaceBytes(program.target));
}

void EntryWriter::write(LibraryOp op) {
  auto getOperand = [&](Value tensor) {
    proto::LibraryCall::Operand operand;
    operand.set_dtype(getDType(elementOf(tensor)));
    operand.mutable_shape()->Assign(shapeOf(tensor).begin(), shapeOf(tensor).end());
    *operand.mutable_view() = getView(tensor);
    return operand;
  };
  std::vector<proto::Instruction> parts = program.backend.expand(op, getOperand, workspaceStart);
  for (const proto::Instruction &part : parts)
    addInstruction(op).MergeFrom(part);
  if (!parts.empty())
    return;

  proto::LibraryCall call;
  call.set_routine(op->getName().stripDialect().str());
  auto totals = llvm::map_to_vector(op->getResults(), [&](OpResult x) { return op.getTotal(x); });
  for (OpOperand &input : op->getOpOperands())
    if (!llvm::is_contained(totals, &input))
      *call.add_inputs() = getOperand(input.get());
  for (Value output : op->getResults())
    *call.add_outputs() = getOperand(output);
  for (int64_t parameter : op.getParameters())
    call.add_parameters(parameter);
  call.set_tf32(program.target.allowsTf32 && elementOf(op->getResult(0)).isF32());
  if (op.getWorkspaceBytes(program.target) > 0)
    *call.mutable_workspace() = takeWorkspace(op);
  if (ExpertsParts::isExperts(op))
    *call.mutable_region() =
        launch(buildRegionKernel(op->getRegion(0), ExpertsParts(op).f), {}, 0).front();
  Work work = op.getWork();
  proto::LibraryCall::Cost &cost = *call.mutable_cost();
  cost.set_batch(work.batch);
  cost.set_m(work.m);
  cost.set_n(work.n);
  cost.set_k(work.k * op.getWorkShare(program.target));
  cost.set_bytes(work.bytes);
  cost.set_operations(work.operations);
  if (std::optional<proto::Launch> kernel = program.backend.findKernel(call))
    *addInstruction(op).mutable_launch() = std::move(*kernel);
  else
    *addInstruction(op).mutable_library() = std::move(call);
}

template <typename Op>
proto::Matmul &EntryWriter::addMatmul(Op op, const Matrices &matrices) {
  proto::Matmul &matmul = *addInstruction(op).mutable_matmul();
  matmul.set_dtype(getDType(elementOf(op.getLhs())));
  matmul.set_widens(elementOf(op.getResult()) != elementOf(op.getLhs()));
  for (char letter : matrices.batch)
    matmul.add_batch(matrices.getSize(StringRef(&letter, 1)));
  matmul.set_m(matrices.getSize(matrices.m));
  matmul.set_n(matrices.getSize(matrices.n));
  matmul.set_k(matrices.getSize(matrices.k));
  auto getMatrices = [&](unsigned number, Value tensor) {
    proto::View view = getView(tensor);
    SmallVector<int64_t> strides(view.strides().begin(), view.strides().end());
    strides = matrices.getStrides(number, strides).value_or(SmallVector<int64_t>());
    view.mutable_strides()->Assign(strides.begin(), strides.end());
    return view;
  };
  *matmul.mutable_lhs() = getMatrices(0, op.getLhs());
  *matmul.mutable_rhs() = getMatrices(1, op.getRhs());
  *matmul.mutable_result() = getMatrices(2, op.getResult());
  if (op.getBias())
    *matmul.mutable_bias() = getBuffer(op.getBias());
  matmul.set_accumulates(static_cast<bool>(op.getAddend()));
  matmul.set_tf32(program.target.allowsTf32 && matmul.dtype() == proto::F32);
  if (op.getWorkspaceBytes(program.target) > 0)
    *matmul.mutable_workspace() = takeWorkspace(op);
  return matmul;
}

void EntryWriter::write(ap::DotOp op) {
  Matrices matrices(op);
  proto::Matmul &matmul = addMatmul(op, matrices);
  if (!op.getMask())
    return;
  *matmul.mutable_mask() = getBuffer(op.getMask());
  std::string masked = op.getMaskLetters();
  matmul.set_masked_side(masked == matrices.m   ? proto::Matmul::M
                         : masked == matrices.n ? proto::Matmul::N
                                                : proto::Matmul::K);
}

/// Its arguments are a dense matrix and the vector of its columns' sums.
static Kernel buildColumnSums(Value matrix, Value sums) {
  int64_t columns = sizeOf(sums);
  Node term{Node::Kind::Load, elementOf(matrix), {}, {.loops = {{0, 1}, {1, columns}}}};
  Store total{.kind = Store::Kind::Reduce,
              .value = 0,
              .offset = {.loops = {{0, 1}}},
              .argument = 1,
              .type = elementOf(sums)};
  return {.loopSizes = {columns, sizeOf(matrix) / columns},
          .stages = {{{0}, {1}, {term}, {total}}}};
}

void EntryWriter::write(exec::FusedMatmulOp op) {
  proto::Epilogue &epilogue = *addMatmul(op, op.getMatrices()).mutable_epilogue();
  epilogue.set_kind(static_cast<proto::Epilogue::Kind>(op.getEpilogue()));
  Value result = op.getResult(), tensor = op.getInput() ? op.getInput() : op.getExtra();
  if (tensor)
    *epilogue.mutable_tensor() = getBuffer(tensor);
  std::vector<proto::Launch> fallback;
  if (op.getRegion().empty()) {
    Value summed = op.getEpilogue() == exec::Epilogue::LhsSums ? op.getLhs() : op.getRhs();
    fallback = launch(buildColumnSums(summed, tensor), {summed, tensor}, 1);
  } else {
    SmallVector<Value> tensors{tensor ? tensor : result, result};
    if (op.getInput())
      tensors.insert(tensors.begin(), result);
    fallback = launch(buildRegionKernel(op.getRegion(), sizeOf(result)), tensors, 1);
  }
  epilogue.mutable_fallback()->Assign(fallback.begin(), fallback.end());
}

/// An expansion is written once, with tensor i in frame i + 1 at an offset that is as aligned as
/// the real one, and then moved to each layer's tensors.
google::protobuf::RepeatedPtrField<proto::Instruction>
EntryWriter::writeExpansion(Operation *op, StringRef attribute) {
  auto expansion = program.symbols.lookup<exec::ExpansionOp>(
      op->getAttrOfType<FlatSymbolRefAttr>(attribute).getAttr());
  SetVector<Value> tensors(llvm::from_range, llvm::map_range(op->getOperands(), getViewBase));
  tensors.insert_range(op->getResults());
  SmallVector<proto::Buffer> real;
  std::vector<int64_t> offsets;
  for (Value tensor : tensors) {
    const proto::Buffer &own = real.emplace_back(getBuffer(tensor));
    offsets.push_back(static_cast<int64_t>(llvm::MinAlign(own.offset() | own.step(), 64)));
  }
  auto [known, isNew] = program.expansions.try_emplace({expansion, offsets});
  if (isNew)
    known->second = EntryWriter(*expansion.getOps<ap::EntryOp>().begin(), program, offsets).write();

  auto instructions = known->second.instructions();
  for (proto::Instruction &instruction : instructions) {
    instruction.clear_location();
    forEachBuffer(instruction, [&](proto::Buffer &buffer) {
      if (buffer.frame() == 0)
        return;
      int64_t skipped = buffer.offset() - offsets[buffer.frame() - 1], bytes = buffer.bytes();
      buffer = real[buffer.frame() - 1];
      buffer.set_offset(buffer.offset() + skipped);
      buffer.set_bytes(bytes);
    });
  }
  return instructions;
}

/// The workspace of a blockwise list that is only a fallback is counted apart from the program's.
void EntryWriter::writeExpansions(Operation *op, proto::Attention &attention) {
  if (!op->hasAttr(exec::fusedName)) {
    *attention.mutable_blockwise() = writeExpansion(op, exec::fallbackName);
    return;
  }
  *attention.mutable_fused() = writeExpansion(op, exec::fusedName);
  int64_t reserved = program.backend.exchangeWorkspaceBytes(program.fallbackWorkspaceBytes);
  *attention.mutable_blockwise() = writeExpansion(op, exec::fallbackName);
  program.fallbackWorkspaceBytes = program.backend.exchangeWorkspaceBytes(reserved);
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
  attention.set_key_heads(value[2]);
  attention.set_key_width(query[3]);
  attention.set_keys(value[1]);
  attention.set_value_width(value[3]);
  MaskTerms terms(op);
  attention.set_is_causal(terms.isCausal());
  attention.set_window(terms.getWindow());
  attention.set_scale(op.getScale());
  attention.set_keep_scale(op.getKeepScale());
  *attention.mutable_query() = byHead(getView(op.getQuery()), op.getQuery());
  *attention.mutable_key() = byHead(getView(op.getKey()), op.getKey());
  *attention.mutable_value() = byHead(getView(op.getValue()), op.getValue());
  *attention.mutable_output() = byHead(getView(op.getOutput()), op.getOutput());
  *attention.mutable_log_sum_exp() = getBuffer(op.getLogSumExp());
  if (op.getBias())
    *attention.mutable_bias() = getView(op.getBias());
  if (op->hasAttr(exec::fallbackName)) {
    writeExpansions(op, attention);
  } else if (std::optional<MaskKernel> mask =
                 buildMaskKernel(op.getMask(), op.getMaskInputs(), op.getMaskDims(),
                                 {query[0], query[2], query[1], value[1]})) {
    *attention.mutable_mask() = launch(mask->kernel, op.getMaskInputs(), 0).front();
    attention.set_mask_is_shared(mask->isShared);
    attention.set_mask_task_keys(mask->taskKeys);
  }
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
