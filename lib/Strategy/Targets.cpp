#include "autopar/Strategy/Targets.h"

#include "Keys.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>

namespace autopar {

static bool has(const proto::Strategy &strategy, std::string_view target) {
  return std::ranges::count(strategy.target(), target) > 0;
}

bool hasGpus(const proto::Strategy &strategy) { return has(strategy, "cuda"); }

bool isMixed(const proto::Strategy &strategy) { return hasGpus(strategy) && has(strategy, "cpu"); }

static Axis requirePositions(const proto::Strategy &strategy, const Mesh &mesh) {
  std::optional<Axis> axis = mesh.findAxis(AxisRole::Data);
  if (axis && axis->size == strategy.target_size())
    return *axis;
  throw Error("'target' lists " + std::to_string(strategy.target_size()) +
              " devices, one for each position on the axis 'dp', but " +
              (mesh.getNumAxes() == 0 ? "the strategy has no 'mesh'"
               : axis ? "mesh " + quote(mesh.str()) + " has " + std::to_string(axis->size)
                      : "mesh " + quote(mesh.str()) + " has no such axis"));
}

bool isOnGpu(const proto::Strategy &strategy, const Mesh &mesh, int rank) {
  if (strategy.target_size() < 2)
    return hasGpus(strategy);
  int64_t position = mesh.getCoordinate(rank, requirePositions(strategy, mesh));
  return strategy.target(static_cast<int>(position)) == "cuda";
}

static void completeList(proto::Strategy &strategy, const Mesh &mesh) {
  auto &targets = *strategy.mutable_target();
  if (targets.empty())
    targets.Add();
  if (targets.size() == 1 && targets[0].empty())
    targets[0] = "cpu";
  for (int i = 0; i < targets.size(); ++i)
    targets[i] = checkWord(targets.size() == 1 ? "target" : "target[" + std::to_string(i) + "]",
                           targets[i], {"cpu", "cuda"});
  // The planner's meshes are checked one by one.
  if (targets.size() == 1 || (strategy.has_auto_() && mesh.getNumAxes() == 0))
    return;
  requirePositions(strategy, mesh);
  if (!isMixed(strategy))
    targets.DeleteSubrange(1, targets.size() - 1);
}

void completeTarget(proto::Strategy &strategy, const Mesh &mesh) {
  completeList(strategy, mesh);
  auto requireTarget = [&](bool isSet, const std::string &key, const std::string &target) {
    if (isSet && !has(strategy, target))
      throw Error(quote(key) + " is for the target " + quote(target) + ", but 'target' is " +
                  quote(strategy.target(0)));
  };
  requireTarget(!strategy.cpu_features().empty(), "cpu_features", "cpu");
  requireTarget(!strategy.cuda_arch().empty(), "cuda_arch", "cuda");
  requireTarget(strategy.tf32(), "tf32", "cuda");
  if (hasGpus(strategy))
    strategy.set_cuda_arch(checkWord(
        "cuda_arch", strategy.cuda_arch().empty() ? "sm_80" : strategy.cuda_arch(),
        {"sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120", "sm_121"}));
}

} // namespace autopar
