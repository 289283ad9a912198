#ifndef AUTOPAR_LIB_TARGET_CUDA_NVPTX_H
#define AUTOPAR_LIB_TARGET_CUDA_NVPTX_H

#include "autopar/Dialect/Types.h"
#include "mlir/IR/BuiltinOps.h"

namespace llvm {
class Module;
} // namespace llvm

namespace autopar {

/// Loads what GPU kernels need beyond loadKernelDialects.
void loadGpuDialects(MLIRContext &context);

/// Turns a module with one gpu.module into PTX for `architecture`. If AUTOPAR_DUMP_KERNELS names a
/// folder, both are also written there. Safe to call from several threads. Throws Error.
std::string compilePtx(ModuleOp module, StringRef architecture);

/// Adds the functions of NVIDIA's maths library that the module calls, if any. Throws Error.
void linkLibdevice(llvm::Module &module);

} // namespace autopar

#endif // AUTOPAR_LIB_TARGET_CUDA_NVPTX_H
