#ifndef AUTOPAR_LIB_ANALYSIS_KERNELCACHE_H
#define AUTOPAR_LIB_ANALYSIS_KERNELCACHE_H

#include "autopar/Analysis/Kernel.h"

#include <unordered_map>

namespace autopar {

/// Builds the kernel of each distinct fusion once, since a model's layers repeat them.
class KernelCache {
public:
  /// The kernel refers to the ops of the first equal fusion.
  const Kernel &get(ap::FusionOp fusion) {
    using Equivalence = OperationEquivalence;
    auto flags = Equivalence::IgnoreLocations | Equivalence::IgnoreDiscardableAttrs;
    llvm::hash_code hash = fusion->hashProperties();
    for (Operation &op : *fusion.getBody())
      hash = llvm::hash_combine(hash, op.getName(), op.hashProperties(),
                                llvm::hash_combine_range(op.getResultTypes()));
    for (auto &[other, kernel] :
         llvm::make_second_range(llvm::make_range(kernels.equal_range(hash))))
      if (other.getProperties() == fusion.getProperties() &&
          Equivalence::isRegionEquivalentTo(&other.getRegion(), &fusion.getRegion(), flags))
        return kernel;
    return kernels.emplace(hash, std::pair(fusion, buildKernel(fusion)))->second.second;
  }

private:
  std::unordered_multimap<size_t, std::pair<ap::FusionOp, Kernel>> kernels;
};

} // namespace autopar

#endif // AUTOPAR_LIB_ANALYSIS_KERNELCACHE_H
