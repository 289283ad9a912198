#ifndef AUTOPAR_LIB_TARGET_EMIT_LLVM_H
#define AUTOPAR_LIB_TARGET_EMIT_LLVM_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/CodeGen.h"

#include <string>

namespace llvm {
class Module;
class TargetMachine;
} // namespace llvm

namespace autopar {

/// Runs LLVM passes, written as `opt -passes` takes them.
void runPasses(llvm::Module &module, llvm::TargetMachine &machine, llvm::StringRef pipeline);
/// Throws Error.
std::string emitFile(llvm::Module &module, llvm::TargetMachine &machine,
                     llvm::CodeGenFileType type);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_EMIT_LLVM_H
