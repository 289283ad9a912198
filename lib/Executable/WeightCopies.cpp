#include "WeightCopies.h"

#include <map>

namespace autopar {

static bool canHold(const TensorSpec &copy, const TensorSpec &weight) {
  bool isNarrow = weight.dtype == proto::F16 || weight.dtype == proto::BF16;
  return copy.role == proto::Tensor::OPTIMIZER && copy.shape == weight.shape &&
         (copy.dtype == weight.dtype || (isNarrow && copy.dtype == proto::F32));
}

std::vector<int> findOriginals(std::span<const TensorSpec> state) {
  std::map<std::string, int> owners;
  for (int index = 0; index < std::ssize(state); ++index)
    if (state[index].isWeight())
      for (std::string_view suffix : {masterSuffix, snapshotSuffix})
        owners[state[index].getName() + std::string(suffix)] = index;
  std::vector<int> originals;
  for (const TensorSpec &spec : state) {
    auto owner = owners.find(spec.getName());
    originals.push_back(owner != owners.end() && canHold(spec, state[owner->second]) ? owner->second
                                                                                     : -1);
  }
  return originals;
}

} // namespace autopar
