#include "autopar/Planner/Search.h"
#include "autopar/Strategy/Shares.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/ScopedPrinter.h"

namespace autopar {

/// "dp shared 3:1", or for a long axis its largest and smallest share.
static std::string describeShares(const proto::Strategy &strategy, const std::string &axis) {
  constexpr int mostShown = 8;
  const auto &sizes = strategy.shares().at(axis).sizes();
  auto print = [](double size) { return llvm::to_string(llvm::format("%g", size)); };
  if (sizes.size() > mostShown)
    return axis + " shares from " + print(*llvm::min_element(sizes)) + " to " +
           print(*llvm::max_element(sizes));
  return axis + " shared " + llvm::join(llvm::map_to_vector(sizes, print), ":");
}

std::string summarize(const proto::Strategy &strategy) {
  SmallVector<std::string> parts{strategy.mesh().empty() ? "one rank" : strategy.mesh()};
  Mesh mesh = getMesh(strategy);
  for (int index = 0; index < mesh.getNumAxes(); ++index)
    if (mesh.getAxis(index).isUnequal())
      parts.push_back(describeShares(strategy, mesh.getName(index)));
  if (!strategy.has_optimizer())
    parts.emplace_back("inference only");
  if (!strategy.context_parallel().empty())
    parts.push_back("context parallel by " + strategy.context_parallel());
  if (strategy.sequence_parallel())
    parts.emplace_back("sequence parallel");
  if (const proto::Pipeline &pipeline = strategy.pipeline(); strategy.has_pipeline())
    parts.push_back(pipeline.schedule() + (pipeline.schedule() == "interleaved"
                                               ? " x" + std::to_string(pipeline.chunks())
                                               : ""));
  if (strategy.micro_batches() > 1)
    parts.push_back(std::to_string(strategy.micro_batches()) + " micro-batches");
  if (strategy.has_sharding())
    parts.push_back("ZeRO-" + std::to_string(strategy.sharding().stage()));
  if (const auto &modules = strategy.recompute().modules(); strategy.has_recompute())
    parts.push_back(modules.empty() ? "recomputing"
                    : modules.size() == 1
                        ? "recomputing " + modules[0]
                        : "recomputing " + std::to_string(modules.size()) + " modules");
  return llvm::join(parts, ", ");
}

/// Prints three significant digits.
static std::string printScaled(double value, double step, ArrayRef<StringRef> units) {
  for (; value >= 1000 && units.size() > 1; units = units.drop_front())
    value /= step;
  int decimals = value >= 100 || value == std::trunc(value) ? 0 : value >= 10 ? 1 : 2;
  std::string text;
  llvm::raw_string_ostream(text) << llvm::format("%.*f ", decimals, value) << units.front();
  return text;
}

std::string printBytes(double bytes) {
  return printScaled(bytes, 1024, {"B", "KiB", "MiB", "GiB", "TiB"});
}

std::string printSeconds(double seconds) {
  return printScaled(seconds * 1e6, 1000, {"us", "ms", "s"});
}

} // namespace autopar
