#include "Command.h"
#include "autopar/Compiler/Compiler.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/IO/WeightFiles.h"
#include "autopar/Runtime/Checkpoint.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Paths.h"
#include "llvm/Support/raw_ostream.h"

#include <filesystem>

namespace autopar {
namespace {

namespace fs = std::filesystem;

/// Constants are written too, since the program asks for them like weights.
void writeState(const LocalRanks &ranks, const std::string &path) {
  std::span<const TensorSpec> state = ranks.getExecutable().getState();
  std::vector<NamedTensor> tensors;
  tensors.reserve(state.size());
  for (const TensorSpec &spec : state)
    tensors.push_back(
        {spec.getName().c_str(), makeTensor(nullptr, getHostType(spec.dtype), spec.shape)});
  writeSafetensors(path, tensors, [&](size_t index, std::byte *target) {
    ranks.gatherState(static_cast<int>(index), target);
  });
}

class ExportCommand final : public Command {
public:
  explicit ExportCommand(cl::OptionCategory &category)
      : Command("export", "Write a pruned inference program and its unsharded weights", category) {}

  void run() override {
    if (weights.empty() == checkpoint.empty())
      throw Error("give either --weights or --checkpoint");
    if (number.getNumOccurrences() && checkpoint.empty())
      throw Error("--checkpoint-number needs --checkpoint");
    std::string programPath = folder + "/program.mlir", weightsPath = folder + "/" + modelFileName;
    std::vector<NamedPath> sources = {{"the program", program}},
                           targets = {{"the export's program", programPath},
                                      {"the export's weights", weightsPath}};
    for (const std::string &file : listWeightFiles(weights))
      sources.push_back({"--weights", file});
    requireSeparateOutputs(sources, targets);
    for (const NamedPath &target : targets)
      requireOutsideCheckpoints(target.role, target.path, checkpoint);

    std::string text = readFile(program), pruned = prune({text, program}, outputs, inputs);
    std::unique_ptr<Trainer> trainer =
        load(std::make_shared<LoadedExecutable>(compileState({pruned, program}), program));
    if (std::string fault = trainer->findDivergence(StateScope::Weights); !fault.empty())
      throw Error(weights + checkpoint + ": training has diverged: " + fault);
    if (!weights.empty())
      warnOfUnused(text);
    if (std::error_code code; !fs::create_directories(folder.getValue(), code) && code)
      throw Error("cannot make the folder '" + folder + "': " + code.message());
    trainer->withRanks([&](LocalRanks &ranks) { writeState(ranks, weightsPath); });
    writeFile(programPath, pruned);
  }

private:
  /// What was pruned is meant to go, so the file is compared with the unpruned program.
  void warnOfUnused(const std::string &text) const {
    LoadedExecutable unpruned(compileState({text, program}), program);
    WeightFiles files(weights, unpruned.getState());
    if (!files.getWarning().empty())
      llvm::errs() << "autopar: warning: " << files.getWarning() << '\n';
  }

  std::unique_ptr<Trainer> load(const std::shared_ptr<LoadedExecutable> &state) const {
    TrainerOptions alone = {{.transport = "threads"}};
    if (checkpoint.empty())
      return Trainer::fromFile(state, alone, weights);
    auto trainer = std::make_unique<Trainer>(state, alone);
    // The checkpoint also holds what was pruned.
    LoadOptions options{.partial = true};
    if (number.getNumOccurrences())
      options.number = number;
    std::optional<LoadedCheckpoint> loaded = loadCheckpoint(*trainer, checkpoint, options);
    if (loaded && !loaded->keptWeights.empty())
      throw Error(checkpoint + ": checkpoint " + std::to_string(loaded->number) + " lacks '" +
                  loaded->keptWeights.front() + "'; use the program that saved it");
    return trainer;
  }

  cl::opt<std::string> program{cl::Positional, cl::Required, cl::desc("PROGRAM"), cl::sub(command),
                               cl::cat(category)};
  cl::opt<std::string> weights{"weights", cl::value_desc("PATH"), cl::sub(command),
                               cl::desc("A safetensors file or a Hugging Face folder"),
                               cl::cat(category)};
  cl::opt<std::string> checkpoint{"checkpoint", cl::value_desc("FOLDER"), cl::sub(command),
                                  cl::desc("Checkpoints, saved under any strategy"),
                                  cl::cat(category)};
  cl::opt<int64_t> number{"checkpoint-number", cl::value_desc("N"), cl::sub(command),
                          cl::desc("Which of them; default: the newest"), cl::cat(category)};
  cl::list<std::string> outputs{
      "outputs",
      cl::CommaSeparated,
      cl::value_desc("NAMES"),
      cl::sub(command),
      cl::desc("Outputs or modules, such as logits=lm_head; default: the program's outputs"),
      cl::cat(category)};
  cl::list<std::string> inputs{"inputs",
                               cl::CommaSeparated,
                               cl::value_desc("NAMES"),
                               cl::sub(command),
                               cl::desc("The inputs that the outputs must need, and no others"),
                               cl::cat(category)};
  cl::opt<std::string> folder{"o",
                              cl::Required,
                              cl::value_desc("FOLDER"),
                              cl::sub(command),
                              cl::desc("Where to write program.mlir and model.safetensors"),
                              cl::cat(category)};
};

} // namespace

std::unique_ptr<Command> createExportCommand(cl::OptionCategory &category) {
  return std::make_unique<ExportCommand>(category);
}

} // namespace autopar
