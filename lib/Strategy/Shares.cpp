#include "autopar/Strategy/Shares.h"

#include "Keys.h"
#include "autopar/Sharding/Shares.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <numeric>

namespace autopar {

using SharesByName = std::map<std::string, proto::Shares>;

/// By the axis's index. The names are sorted, so that every run reports the same one of several
/// errors.
static std::map<int, proto::Shares> resolveShares(const proto::Strategy &strategy,
                                                  const Mesh &mesh) {
  std::map<int, proto::Shares> resolved;
  for (const auto &[name, shares] :
       SharesByName(strategy.shares().begin(), strategy.shares().end())) {
    std::string key = "shares." + name;
    Axis axis = withContext("shares", [&, &text = name] { return mesh.parseAxis(text); });
    if (axis != mesh.getAxis(axis.index))
      throw Error(quote(key) + " names a part of an axis, but only a whole one has shares");
    if (shares.sizes_size() != axis.size)
      throw Error(quote(key) + " needs a number for each of the " + std::to_string(axis.size) +
                  " positions on that axis of mesh " + quote(mesh.str()) + ", but has " +
                  std::to_string(shares.sizes_size()));
    for (double size : shares.sizes())
      checkNumber(key, size, size > 0, "above 0");
    if (!resolved.emplace(axis.index, shares).second)
      throw Error("'shares' names axis " + quote(mesh.getName(axis.index)) + " twice");
  }
  return resolved;
}

void completeShares(proto::Strategy &strategy, const Mesh &mesh) {
  std::map<int, proto::Shares> resolved = resolveShares(strategy, mesh);
  strategy.clear_shares();
  for (const auto &[index, shares] : resolved)
    (*strategy.mutable_shares())[mesh.getName(index)] = shares;
}

Mesh getMesh(const proto::Strategy &strategy) {
  Mesh mesh = Mesh::parse(strategy.mesh());
  for (const auto &[index, shares] : resolveShares(strategy, mesh))
    mesh.setShares(index, {shares.sizes().data(), static_cast<size_t>(shares.sizes_size())});
  return mesh;
}

std::vector<double> getRelativeShares(const Axis &axis) {
  std::vector<double> shares(axis.size, 1);
  if (!axis.isUnequal())
    return shares;
  std::span<const int64_t> weights = axis.shares->getWeights();
  auto total = static_cast<double>(std::reduce(weights.begin(), weights.end()));
  for (size_t position = 0; position < shares.size(); ++position)
    shares[position] = static_cast<double>(weights[position] * axis.size) / total;
  return shares;
}

} // namespace autopar
