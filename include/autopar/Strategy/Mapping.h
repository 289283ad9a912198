#ifndef AUTOPAR_STRATEGY_MAPPING_H
#define AUTOPAR_STRATEGY_MAPPING_H

#include "autopar/Strategy/Cluster.h"

namespace autopar {

/// Where each rank runs.
struct Mapping {
  struct Place {
    int node = 0;
    /// The number of a GPU or a core on its node.
    int64_t device = 0;
    bool operator==(const Place &) const = default;
  };

  std::vector<Cluster::Node> nodes;
  /// The place of each rank.
  std::vector<Place> places;
  /// How many cores a rank is bound to, starting at its own, or 0 for no binding.
  int coresPerRank = 0;
};

/// Paddle's rank-mapping file.
std::string printMapping(const Mapping &mapping);
/// Throws Error, naming `origin` and the key.
Mapping parseMapping(std::string_view text, std::string_view origin);

/// The file for `mpirun --rankfile`.
std::string printRankFile(const Mapping &mapping);

/// The numbers in CUDA_VISIBLE_DEVICES, if it is set. Throws Error if it has anything else.
std::optional<std::vector<int64_t>> getVisibleGpus();

} // namespace autopar

#endif // AUTOPAR_STRATEGY_MAPPING_H
