#include "autopar/Dialect/Target.h"

#include "autopar/Support/Host.h"
#include "autopar/Support/Text.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/TargetParser/X86TargetParser.h"

namespace autopar {

/// Code generation refuses the words of `cpu_features` that this passes over.
static bool describesBf16(const std::string &features) {
  bool hasBf16 = false;
  for (llvm::StringRef word : split(features, ',')) {
    if (word.drop_front(word.empty() ? 0 : 1) == "avx512bf16") {
      hasBf16 = word.starts_with('+');
    } else if (llvm::X86::parseArchX86(word) != llvm::X86::CK_None) {
      llvm::SmallVector<llvm::StringRef> own;
      llvm::X86::getFeaturesForCPU(word, own);
      hasBf16 = llvm::is_contained(own, "avx512bf16");
    }
  }
  return hasBf16;
}

Target::Target(const proto::Strategy &strategy, bool isGpu)
    : isGpu(isGpu), jobHasGpus(hasGpus(strategy)), allowsTf32(isGpu && strategy.tf32()),
      hasBf16(isGpu ||
              (strategy.cpu_features().empty() ? multipliesBf16()
                                               : describesBf16(toLower(strategy.cpu_features())))),
      expertCapacity(strategy.experts().capacity()) {}

} // namespace autopar
