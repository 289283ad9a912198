#ifndef AUTOPAR_STRATEGY_STRATEGYFILE_H
#define AUTOPAR_STRATEGY_STRATEGYFILE_H

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace autopar {

/// The largest of Fleet's strategy files, and the longest dotted name of a field in it.
inline constexpr int64_t maxFleetBytes = 1 << 20;
inline constexpr size_t maxFleetPath = 256;

/// A strategy's file, as the text that parseStrategy reads.
struct StrategyFile {
  std::string text;
  /// Whether the text was translated from a file of Paddle's Fleet.
  bool isFleet = false;
  /// They name the fields of such a file that have no effect.
  std::vector<std::string> warnings;
};

// In each of these, `numRanks` is the size of the job, from which Fleet's `dp_degree` may follow.
// Its default is the launcher's number of processes. They throw Error.

/// Translates what Fleet's `DistributedStrategy.save_to_prototxt` writes into JSON. One error names
/// all fields that cannot be honoured.
StrategyFile translateFleetStrategy(std::string_view bytes, const std::string &origin,
                                    std::optional<int64_t> numRanks = std::nullopt);
StrategyFile readFleetStrategy(const std::string &path, std::optional<int64_t> numRanks);
/// Reads a file of autopar's, which may not be empty, or of Fleet's. Its first field tells which.
StrategyFile readStrategyFile(const std::string &path,
                              std::optional<int64_t> numRanks = std::nullopt);

} // namespace autopar

#endif // AUTOPAR_STRATEGY_STRATEGYFILE_H
