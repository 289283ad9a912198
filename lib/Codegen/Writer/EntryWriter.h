#ifndef AUTOPAR_LIB_CODEGEN_WRITER_ENTRYWRITER_H
#define AUTOPAR_LIB_CODEGEN_WRITER_ENTRYWRITER_H

#include "../Cpu/KernelLibrary.h"
#include "../Memory/EntryMemory.h"

namespace autopar {

proto::DType getDType(Type element);

/// Writes a fused entry as instructions.
class EntryWriter {
public:
  EntryWriter(ap::EntryOp entry, ProgramMemory &program, KernelLibrary &library);

  proto::Entry write();
  const EntryMemory &getMemory() const { return memory; }

private:
  proto::Instruction &addInstruction(Operation *op);
  proto::Launch getLaunch(Operation *op, ValueRange tensors);
  /// The strides of `value` as it lies in memory.
  proto::View getView(Value value) const;

  void write(ap::FusionOp op);
  void write(ap::DotOp op);
  void write(ap::AttentionOp op);
  void write(ap::AttentionGradOp op);
  void write(dist::RedistributionOp op);
  void write(ap::OutputOp op);
  void write(ap::CheckIndexOp op);
  void write(ap::WriteOp op);
  template <typename Op>
  proto::Attention &addAttention(Op op);

  ap::EntryOp entry;
  ProgramMemory &program;
  KernelLibrary &library;
  Kernels kernels;
  EntryMemory memory;
  proto::Entry message;
};

} // namespace autopar

#endif // AUTOPAR_LIB_CODEGEN_WRITER_ENTRYWRITER_H
