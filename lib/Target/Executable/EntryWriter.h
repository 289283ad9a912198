#ifndef AUTOPAR_LIB_TARGET_EXECUTABLE_ENTRYWRITER_H
#define AUTOPAR_LIB_TARGET_EXECUTABLE_ENTRYWRITER_H

#include "Analysis/KernelCache.h"
#include "Constants.h"
#include "Target/Backend.h"

namespace autopar {

proto::Buffer toMessage(exec::BufferAttr buffer);

/// What the entries of one program are written with.
struct ProgramWriter {
  Backend &backend;
  Target target;
  SymbolTable symbols;
  Constants constants;
  KernelCache kernels;
  /// The instructions of each expansion, by the alignments of its tensors.
  std::map<std::pair<Operation *, std::vector<int64_t>>, proto::Entry> expansions;
  int64_t fallbackWorkspaceBytes = 0;
};

/// Writes an allocated entry's ops as instructions, in their order.
class EntryWriter {
public:
  /// The tensors of an expansion start at their `alignments` in their frames.
  EntryWriter(ap::EntryOp entry, ProgramWriter &program, ArrayRef<int64_t> alignments = {});

  proto::Entry write();

private:
  proto::Instruction &addInstruction(Operation *op);
  proto::Buffer getBuffer(exec::BufferAttr buffer) const;
  /// The memory of a tensor, or of the base of a view.
  proto::Buffer getBuffer(Value value);
  /// The strides of `value` as it lies in memory.
  proto::View getView(Value value);
  KernelCall bind(const Kernel &kernel, ValueRange tensors, size_t numOutputs);
  std::vector<proto::Launch> launch(const Kernel &kernel, ValueRange tensors, size_t numOutputs);
  proto::Buffer takeWorkspace(LibraryOp op);
  void addCopy(Operation *op, const proto::Buffer &source, const proto::Buffer &target);
  proto::Collective &addStart(Operation *op, StepKind kind, Type element,
                              dist::ShardingAttr layouts, const proto::Buffer &source,
                              const proto::Buffer &target);

  void write(ArrayRef<Operation *> ops);
  void write(ap::FusionOp op);
  void write(exec::BatchOp op);
  void write(exec::CopyOp op);
  void write(exec::ZeroOp op);
  void write(exec::StartOp op);
  void write(exec::WaitOp op);
  void write(dist::TapOp op);
  void write(ap::ThenOp op);
  void write(ap::OutputOp op);
  void write(ap::CheckIndexOp op);

  // In LibraryCalls.cpp.
  void write(LibraryOp op);
  template <typename Op>
  proto::Matmul &addMatmul(Op op, const Matrices &matrices);
  void write(ap::DotOp op);
  void write(exec::FusedMatmulOp op);
  void write(ap::AttentionOp op);
  void write(ap::AttentionGradOp op);
  template <typename Op>
  proto::Attention &addAttention(Op op);
  google::protobuf::RepeatedPtrField<proto::Instruction> writeExpansion(Operation *op,
                                                                        StringRef attribute);
  void writeExpansions(Operation *op, proto::Attention &attention);

  // In Loops.cpp.
  void write(dist::RepeatOp op);
  proto::Repeat writeBody(dist::RepeatOp op, ArrayRef<Operation *> ops);
  void writePipeline(ArrayRef<dist::RepeatOp> chunks);
  /// The buffer of a send or receive in one micro-batch.
  proto::Buffer getEnd(Operation *transfer, Value value, int microBatch);

  ap::EntryOp entry;
  ProgramWriter &program;
  ArrayRef<int64_t> alignments;
  /// Where an instruction's own part of the workspace may start.
  int64_t workspaceStart = 0;
  proto::Entry message;
  /// The list that is being written: the entry's, or a loop's.
  google::protobuf::RepeatedPtrField<proto::Instruction> *list = message.mutable_instructions();
  /// The indices of each start's instructions in their list.
  DenseMap<Operation *, SmallVector<int, 1>> starts;
};

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_EXECUTABLE_ENTRYWRITER_H
