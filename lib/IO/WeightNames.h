#ifndef AUTOPAR_LIB_IO_WEIGHTNAMES_H
#define AUTOPAR_LIB_IO_WEIGHTNAMES_H

#include <span>
#include <string>
#include <vector>

namespace autopar {

/// For each given name, the index of the known one that it stands for, or -1. The two may differ by
/// what PyTorch's wrappers add: `module.` in front, and `_orig_mod.` and its likes anywhere.
std::vector<int> matchNames(std::span<const std::string> given, std::span<const std::string> known);

/// "'a', 'b' and 3 more"
std::string listNames(std::span<const std::string> names, size_t limit);

} // namespace autopar

#endif // AUTOPAR_LIB_IO_WEIGHTNAMES_H
