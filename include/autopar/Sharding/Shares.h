#ifndef AUTOPAR_SHARDING_SHARES_H
#define AUTOPAR_SHARDING_SHARES_H

#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <vector>

namespace autopar {

/// The relative sizes of the shards along a mesh axis, not all alike. There is one object for each
/// ratio, which lasts as long as the process, so an axis can point to it and stay a plain value.
class Shares {
public:
  /// The largest weight. Other sizes are rounded to this precision.
  static constexpr int64_t mostWeight = 1 << 20;

  /// The sizes must be finite and above 0. Returns null if they are all alike.
  static const Shares *get(std::span<const double> sizes);

  /// Whole numbers in lowest terms.
  std::span<const int64_t> getWeights() const { return weights; }
  /// Where each position's piece of `size` elements begins, and then `size`. Every position gets an
  /// element before any gets two. Beyond that the largest piece per weight is as small as it can
  /// be. No piece shrinks as `size` grows.
  std::span<const int64_t> getBounds(int64_t size) const;

private:
  std::vector<int64_t> weights;
  mutable std::mutex mutex;
  mutable std::map<int64_t, std::vector<int64_t>> bounds;
};

} // namespace autopar

#endif // AUTOPAR_SHARDING_SHARES_H
