#ifndef AUTOPAR_LIB_PASSES_EXEC_MEMORY_PROGRAMMEMORY_H
#define AUTOPAR_LIB_PASSES_EXEC_MEMORY_PROGRAMMEMORY_H

#include "autopar/Core/Executable.h"
#include "autopar/Dialect/Dist.h"
#include "autopar/executable.pb.h"

namespace autopar {

/// The memory that the entries of a rank's program share: state, inputs, constants and rank tables.
/// It fills in those fields of the program's message.
class ProgramMemory {
public:
  ProgramMemory(dist::ProgramOp op, proto::Program &message);
  /// That of a part of `whole`, whose globals are already in place and whose scratch is the
  /// workspace.
  ProgramMemory(ProgramMemory &whole, llvm::StringMap<proto::Buffer> globals)
      : message(whole.message), globals(std::move(globals)), whole(&whole) {}

  const proto::Buffer &getGlobal(StringRef symbol) const { return globals.at(symbol); }
  /// Inputs lie at the start of the scratch arena; this is where they end.
  int64_t getScratchStart() const { return scratchStart; }
  proto::Buffer::Space getScratchSpace() const {
    return whole ? proto::Buffer::WORKSPACE : proto::Buffer::SCRATCH;
  }
  proto::Buffer addConstant(DenseElementsAttr value);
  proto::Buffer addRankTable(DenseI64ArrayAttr values);

private:
  proto::Program &message;
  llvm::StringMap<proto::Buffer> globals;
  DenseMap<Attribute, proto::Buffer> tables;
  int64_t scratchStart = 0;
  ProgramMemory *whole = nullptr;
};

} // namespace autopar

#endif // AUTOPAR_LIB_PASSES_EXEC_MEMORY_PROGRAMMEMORY_H
