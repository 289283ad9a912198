#include "ProgramCommand.h"

#include "autopar/Core/File.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/ByteSize.h"
#include "autopar/Support/Error.h"
#include "llvm/Support/raw_ostream.h"

namespace autopar {

Source ProgramCommand::readProgram() {
  text = readFile(program);
  return {text, program};
}

std::optional<proto::Strategy> ProgramCommand::readOptions(bool isAutomatic) const {
  auto isGiven = [](const cl::Option &option) { return option.getNumOccurrences() > 0; };
  isAutomatic |= isGiven(devices) || isGiven(memoryLimit);
  if (!isGiven(strategy) && !isGiven(cluster) && !isAutomatic)
    return std::nullopt;
  int64_t limit = isGiven(memoryLimit) ? parseByteSize(memoryLimit, "--memory-limit") : 0;
  auto addFlags = [&](proto::Strategy &given) {
    if (isGiven(cluster))
      given.set_cluster(cluster);
    if (isAutomatic)
      given.mutable_auto_();
    if (isGiven(devices))
      given.mutable_auto_()->set_devices(devices);
    if (isGiven(memoryLimit))
      given.mutable_auto_()->set_memory_limit(limit);
  };
  return isGiven(strategy)
             ? readStrategy(strategy, addFlags)
             : parseStrategy(getOwnStrategy({readFile(program), program}), program, addFlags);
}

void ProgramCommand::requireDistinct(std::vector<NamedPath> outputs,
                                     const std::optional<proto::Strategy> &options) const {
  std::erase_if(outputs, [](const NamedPath &output) { return output.path == "-"; });
  proto::Strategy used =
      options ? *options : parseStrategy(getOwnStrategy({text, program}), program);
  requireSeparateOutputs(
      {{"the program", program}, {"--strategy", strategy}, {"the cluster file", used.cluster()}},
      outputs);
}

void ProgramCommand::write(const std::string &path, const std::string &text) {
  if (path == "-")
    llvm::outs() << text;
  else
    writeFile(path, text);
}

} // namespace autopar
