#include "Backend.h"

#include "Target/Emit/Lower.h"
#include "autopar/Support/Interrupt.h"
#include "mlir/IR/Threading.h"

#include <exception>

namespace autopar {

constexpr size_t mostModules = 8;

std::vector<std::string> compileKernels(MLIRContext &context, size_t count,
                                        proto::KernelLibrary &library,
                                        function_ref<void(ModuleOp, StringRef, size_t)> emit,
                                        function_ref<std::string(ModuleOp)> compile) {
  for (size_t number = 0; number < count; ++number)
    library.add_symbols("autopar_kernel_" + std::to_string(number));
  loadKernelDialects(context);
  std::vector<std::string> codes(std::min(mostModules, count));
  std::vector<std::exception_ptr> failures(codes.size());
  const Interrupt *interrupt = Interrupt::getCurrent();
  parallelFor(&context, 0, codes.size(), [&](size_t part) {
    try {
      checkInterrupt(interrupt);
      OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
      for (size_t number = part; number < count; number += codes.size())
        emit(*module, library.symbols(static_cast<int>(number)), number);
      codes[part] = compile(*module);
    } catch (...) {
      failures[part] = std::current_exception();
    }
  });
  for (const std::exception_ptr &failure : failures)
    if (failure)
      std::rethrow_exception(failure);
  return codes;
}

} // namespace autopar
