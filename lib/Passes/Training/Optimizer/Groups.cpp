#include "Groups.h"

#include "autopar/Passes/Passes.h"
#include "autopar/Support/Text.h"

namespace autopar {

static bool matchesName(const std::string &pattern, ap::GlobalOp global) {
  return llvm::any_of(global.getUserNames(),
                      [&](const std::string &name) { return matchesPattern(pattern, name); });
}

template <typename Patterns>
static bool matchesAny(const Patterns &patterns, ap::GlobalOp global) {
  return llvm::any_of(patterns,
                      [&](const std::string &pattern) { return matchesName(pattern, global); });
}

const proto::Optimizer &findGroup(const proto::Optimizer &options, ap::GlobalOp parameter) {
  for (const proto::Optimizer &group : options.groups())
    if (matchesAny(group.params(), parameter))
      return group;
  return options;
}

double getWeightDecay(const proto::Optimizer &options, ap::GlobalOp parameter) {
  return matchesAny(options.no_decay(), parameter) ? 0
                                                   : findGroup(options, parameter).weight_decay();
}

LogicalResult verifyGroups(ModuleOp module, const proto::Optimizer &options) {
  auto parameters = llvm::filter_to_vector(module.getOps<ap::GlobalOp>(),
                                           [](ap::GlobalOp global) { return global.isWeight(); });
  auto verifyPatterns = [&](const std::string &key, const auto &patterns) -> LogicalResult {
    for (const std::string &pattern : patterns) {
      if (llvm::any_of(parameters, [&](ap::GlobalOp own) { return matchesName(pattern, own); }))
        continue;
      std::vector<std::string> names;
      for (ap::GlobalOp global : parameters)
        llvm::append_range(names, global.getUserNames());
      return emitError(module.getLoc()) << key << ": " << quote(pattern) << " matches no parameter"
                                        << suggestPattern(pattern, names);
    }
    return success();
  };
  if (failed(verifyPatterns("optimizer.no_decay", options.no_decay())))
    return failure();
  bool decays = options.weight_decay() != 0;
  for (const auto &[number, group] : llvm::enumerate(options.groups())) {
    std::string key = "optimizer.groups[" + std::to_string(number) + "]";
    if (failed(verifyPatterns(key + ".params", group.params())))
      return failure();
    if (llvm::none_of(parameters,
                      [&](ap::GlobalOp own) { return &findGroup(options, own) == &group; }))
      return emitError(module.getLoc())
             << key << " is empty: earlier groups have all of its parameters; put it before them";
    decays |= group.weight_decay() != 0;
  }
  if (!options.no_decay().empty() && !decays)
    emitWarning(module.getLoc(), "optimizer.no_decay has no effect: weight_decay is 0");

  for (ap::GlobalOp global : parameters)
    if (int64_t rank = global.getType().getRank();
        global.getHasGradient() && rank != 2 && findGroup(options, global).type() == "muon")
      return emitError(module.getLoc())
             << "optimizer 'muon' updates matrices, but " << quote(global.getUserNames().front())
             << " has " << rank << (rank == 1 ? " dimension" : " dimensions")
             << "; give it another type with 'optimizer.groups'";
  return success();
}

double countMoments(ModuleOp module, const proto::Optimizer &options) {
  double weights = 0, state = 0;
  for (ap::GlobalOp global : module.getOps<ap::GlobalOp>()) {
    if (!global.getHasGradient())
      continue;
    const proto::Optimizer &group = findGroup(options, global);
    auto size = static_cast<double>(global.getType().getNumElements());
    weights += size;
    state += size * (group.has_beta1() ? 2 : group.momentum() != 0 ? 1 : 0);
  }
  for (ap::OptimizerOp optimizer : module.getOps<ap::OptimizerOp>())
    for (ap::SetOp op : optimizer.getOps<ap::SetOp>())
      if (op.getPart() == ap::OptimizerPart::State)
        state += static_cast<double>(sizeOf(op.getValue()));
  return state / std::max(weights, 1.0);
}

} // namespace autopar
