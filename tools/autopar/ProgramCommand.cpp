#include "ProgramCommand.h"

#include "Strategy/Json.h"
#include "autopar/Core/File.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Strategy/StrategyFile.h"
#include "autopar/Support/ByteSize.h"
#include "autopar/Support/Error.h"

namespace autopar {

std::vector<Flag> withStrategyFlags(const std::vector<Flag> &own) {
  std::vector<Flag> flags = {
      {"--strategy", "FILE", "The strategy, as JSON or Protocol Buffers text, or Fleet's"},
      {"--set", "JSON", "Keys to merge into the strategy; a key that is null is removed"},
      {"--cluster", "FILE", "Sets the strategy's 'cluster': a file, or a100, h100, h200 or b200"},
      {"--devices", "N", "Sets 'auto.devices', and so plans"},
      {"--memory-limit", "SIZE", "Sets 'auto.memory_limit', such as 80GiB, and so plans"}};
  flags.insert(flags.end(), own.begin(), own.end());
  return flags;
}

/// Applies a JSON merge patch.
static void patchStrategy(proto::Strategy &strategy, const std::string &text) {
  nlohmann::json keys = toJson(strategy);
  keys.merge_patch(withContext("--set", [&] { return parseJson(text); }));
  // This refuses an unknown key that is null, which the patch would drop.
  parsePartialStrategy(text, "--set");
  strategy = parsePartialStrategy(dumpJson(keys), "--set");
}

ProgramInput::ProgramInput(const Arguments &arguments, bool isAutomatic)
    : program(arguments.getOperand()), strategyPath(arguments.getText("--strategy")),
      text(readFile(program)) {
  std::optional<int64_t> devices = arguments.getCount("--devices", 1), limit;
  if (arguments.has("--memory-limit"))
    limit = parseByteSize(arguments.getText("--memory-limit"), "--memory-limit");
  StrategyFile file =
      strategyPath.empty() ? StrategyFile() : readStrategyFile(strategyPath, devices);
  for (const std::string &warning : file.warnings)
    printWarning(warning);
  auto addFlags = [&](proto::Strategy &given) {
    if (arguments.has("--set"))
      patchStrategy(given, arguments.getText("--set"));
    if (file.isFleet && !given.has_optimizer())
      printWarning(
          strategyPath +
          R"(: Fleet's file has no optimizer; to train, add one with --set '{"optimizer": {"type": "adamw"}}')");
    if (arguments.has("--cluster"))
      given.set_cluster(arguments.getText("--cluster"));
    if (isAutomatic)
      given.mutable_auto_();
    if (devices)
      given.mutable_auto_()->set_devices(*devices);
    if (limit)
      given.mutable_auto_()->set_memory_limit(*limit);
  };
  if (!strategyPath.empty())
    strategy = parseStrategy(file.text, strategyPath, addFlags);
  else if (isAutomatic || devices || limit || arguments.has("--cluster") || arguments.has("--set"))
    strategy = parseStrategy(getOwnStrategy(getSource()), program, addFlags);
}

void ProgramInput::requireDistinct(std::vector<NamedPath> outputs) const {
  std::erase_if(outputs, [](const NamedPath &output) { return output.path == "-"; });
  proto::Strategy used = strategy ? *strategy : parseStrategy(getOwnStrategy(getSource()), program);
  requireSeparateOutputs({{"the program", program},
                          {"--strategy", strategyPath},
                          {"the cluster file", used.cluster()}},
                         outputs);
}

} // namespace autopar
