#include "autopar/Sharding/Shares.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>

namespace autopar {

/// Holds a count of elements times a weight.
__extension__ using Wide = __int128;

/// Sizes such as 0.75 and 0.25 keep their exact ratio.
static std::vector<int64_t> toWeights(std::span<const double> sizes) {
  double largest = std::ranges::max(sizes), scale = 1;
  auto isWhole = [&](double size) {
    return std::abs(size * scale - std::round(size * scale)) < 1e-9 * size * scale;
  };
  while (largest * scale <= Shares::mostWeight && !std::ranges::all_of(sizes, isWhole) &&
         scale < 1e9)
    scale *= 10;
  bool isExact = largest * scale <= Shares::mostWeight && std::ranges::all_of(sizes, isWhole);
  std::vector<int64_t> weights;
  int64_t common = 0;
  for (double size : sizes) {
    weights.push_back(std::max<int64_t>(
        std::llround(isExact ? size * scale : size / largest * Shares::mostWeight), 1));
    common = std::gcd(common, weights.back());
  }
  for (int64_t &weight : weights)
    weight /= common;
  return weights;
}

const Shares *Shares::get(std::span<const double> sizes) {
  std::vector<int64_t> weights = toWeights(sizes);
  if (std::ranges::max(weights) == 1)
    return nullptr;
  // Threads may still use axes while the process exits, so neither is ever destroyed.
  static auto *const all = new std::map<std::vector<int64_t>, Shares>();
  static auto *const mutex = new std::mutex();
  std::scoped_lock lock(*mutex);
  auto [entry, isNew] = all->try_emplace(weights);
  if (isNew)
    entry->second.weights = std::move(weights);
  return &entry->second;
}

/// The method of highest averages: each further element goes where it adds the least per weight.
static std::vector<int64_t> apportion(int64_t size, std::span<const int64_t> weights) {
  std::vector<int64_t> pieces(weights.size());
  if (size <= std::ssize(weights)) {
    std::fill_n(pieces.begin(), size, 1);
    return pieces;
  }
  auto comesLater = [&](size_t a, size_t b) {
    return std::pair(Wide{pieces[a] + 1} * weights[b], a) >
           std::pair(Wide{pieces[b] + 1} * weights[a], b);
  };
  std::priority_queue<size_t, std::vector<size_t>, decltype(comesLater)> queue(comesLater);
  // No piece ends up below this start, which leaves at most two elements for each position.
  int64_t total = std::reduce(weights.begin(), weights.end()), rest = size;
  for (size_t i = 0; i < weights.size(); ++i) {
    pieces[i] = std::max<int64_t>(
        static_cast<int64_t>(Wide{size - std::ssize(weights)} * weights[i] / total), 1);
    rest -= pieces[i];
    queue.push(i);
  }
  for (; rest > 0; --rest) {
    size_t next = queue.top();
    queue.pop();
    ++pieces[next];
    queue.push(next);
  }
  return pieces;
}

std::span<const int64_t> Shares::getBounds(int64_t size) const {
  std::scoped_lock lock(mutex);
  std::vector<int64_t> &known = bounds[size];
  if (known.empty()) {
    known.push_back(0);
    for (int64_t piece : apportion(size, weights))
      known.push_back(known.back() + piece);
  }
  return known;
}

} // namespace autopar
