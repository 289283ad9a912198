#include "ProgramCommand.h"

#include "autopar/Core/File.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/ByteSize.h"

namespace autopar {

std::vector<Flag> withStrategyFlags(const std::vector<Flag> &own) {
  std::vector<Flag> flags = {
      {"--strategy", "FILE", "The strategy, as JSON or Protocol Buffers text"},
      {"--cluster", "FILE", "Sets the strategy's 'cluster': a file, or a100, h100, h200 or b200"},
      {"--devices", "N", "Sets 'auto.devices', and so plans"},
      {"--memory-limit", "SIZE", "Sets 'auto.memory_limit', such as 80GiB, and so plans"}};
  flags.insert(flags.end(), own.begin(), own.end());
  return flags;
}

ProgramInput::ProgramInput(const Arguments &arguments, bool isAutomatic)
    : program(arguments.getOperand()), strategyPath(arguments.getText("--strategy")),
      text(readFile(program)) {
  std::optional<int64_t> devices = arguments.getCount("--devices", 1), limit;
  if (arguments.has("--memory-limit"))
    limit = parseByteSize(arguments.getText("--memory-limit"), "--memory-limit");
  auto addFlags = [&](proto::Strategy &given) {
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
    strategy = readStrategy(strategyPath, addFlags);
  else if (isAutomatic || devices || limit || arguments.has("--cluster"))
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
