#ifndef AUTOPAR_LIB_TARGET_EXECUTABLE_ENTRYWRITER_H
#define AUTOPAR_LIB_TARGET_EXECUTABLE_ENTRYWRITER_H

#include "Passes/Exec/Memory/EntryMemory.h"
#include "Target/Backend.h"
#include "autopar/Target/Executable/Writer.h"

namespace autopar {

/// Writes a fused entry as instructions.
class EntryWriter {
public:
  EntryWriter(ap::EntryOp entry, ProgramMemory &program, Backend &backend);

  proto::Entry write();
  const EntryMemory &getMemory() const { return memory; }

private:
  proto::Instruction &addInstruction(Operation *op);
  /// Those of the op's kernel: its parameters, if it has any, and then the tensors.
  SmallVector<proto::Buffer> getArguments(Operation *op, ValueRange tensors);
  /// Where an instruction's own part of the workspace may start.
  int64_t getWorkspaceStart() const;
  /// The strides of `value` as it lies in memory.
  proto::View getView(Value value) const;

  /// Appends the ops' instructions, and waits for all that they start.
  void write(ArrayRef<Operation *> ops);
  /// Waits for the collectives that are due before the op at `time`.
  void waitUntil(size_t time);
  void copy(Operation *op, const proto::Buffer &source, const proto::Buffer &target);
  proto::Collective &addStart(Operation *op, StepKind kind, Type element,
                              dist::ShardingAttr layouts, const proto::Buffer &source,
                              const proto::Buffer &target);

  /// The instructions of some ops of a loop's body, and of the totals that they finish.
  proto::Repeat writeBody(dist::RepeatOp op, ArrayRef<Operation *> ops);
  void writePipeline();
  /// The buffer of a send or receive in one micro-batch.
  proto::Buffer getEnd(Operation *transfer, Value value, int microBatch) const;

  void write(dist::RepeatOp op);
  void write(ap::TopKOp op);
  void write(ap::ThenOp op);
  void write(dist::TapOp op);
  void write(ap::FusionOp op);
  void write(ap::DotOp op);
  void write(ap::ConvolveOp op);
  void write(ap::AttentionOp op);
  void write(ap::AttentionGradOp op);
  void write(dist::RedistributionOp op);
  void write(ap::OutputOp op);
  void write(ap::CheckIndexOp op);
  template <typename Op>
  proto::Attention &addAttention(Op op);
  void writeBlockwise(Operation *op, proto::Attention &attention);

  ap::EntryOp entry;
  ProgramMemory &program;
  Backend &backend;
  Timeline timeline;
  Pipeline pipeline;
  Kernels kernels;
  EntryMemory memory;
  proto::Entry message;
  /// By signature.
  std::map<std::vector<intptr_t>, proto::Attention> blockwiseForms;

  /// The list that is being written: the entry's, or a loop's.
  struct List {
    google::protobuf::RepeatedPtrField<proto::Instruction> *instructions;
    /// Collectives under way, with the indices of their starts.
    SmallVector<std::pair<Operation *, int>> running;
  };
  List list;
};

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_EXECUTABLE_ENTRYWRITER_H
