#include "Command.h"
#include "autopar/Compiler/Compiler.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/IO/WeightFiles.h"
#include "autopar/Import/Paddle.h"
#include "autopar/Runtime/Checkpoint.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Paths.h"

#include <filesystem>

namespace autopar {
namespace {

namespace fs = std::filesystem;

/// Constants are listed too, since the program asks for them like weights.
std::vector<NamedTensor> listState(const LocalRanks &ranks) {
  std::span<const TensorSpec> state = ranks.getExecutable().getState();
  std::vector<NamedTensor> tensors;
  tensors.reserve(state.size());
  for (const TensorSpec &spec : state)
    tensors.push_back(
        {spec.getName().c_str(), makeTensor(nullptr, getHostType(spec.dtype), spec.shape)});
  return tensors;
}

void writeState(const LocalRanks &ranks, const std::string &path) {
  writeSafetensors(path, listState(ranks), [&](size_t index, std::byte *target) {
    ranks.gatherState(static_cast<int>(index), target);
  });
}

void writePaddle(const LocalRanks &ranks, const std::string &original, const std::string &target) {
  std::vector<NamedTensor> tensors = listState(ranks);
  std::vector<std::vector<std::byte>> values(tensors.size());
  for (size_t index = 0; index < tensors.size(); ++index) {
    DLTensor &tensor = tensors[index].tensor;
    values[index].resize(Shard::full(getShape(tensor)).getNumElements() * tensor.dtype.bits / 8);
    ranks.gatherState(static_cast<int>(index), values[index].data());
    tensor.data = values[index].data();
  }
  exportPaddle(original, tensors, target);
}

/// What was pruned is meant to go, so the file is compared with the unpruned program.
void warnOfUnused(const Source &source, const std::string &weights) {
  LoadedExecutable unpruned(compileState(source), source.name);
  WeightFiles files(weights, unpruned.getState());
  if (!files.getWarning().empty())
    printWarning(files.getWarning());
}

std::unique_ptr<Trainer> loadState(const std::shared_ptr<LoadedExecutable> &state,
                                   const Arguments &arguments) {
  TrainerOptions alone = {{.transport = "threads"}};
  std::string checkpoint = arguments.getText("--checkpoint");
  if (checkpoint.empty())
    return Trainer::fromFile(state, alone, arguments.getText("--weights"));
  auto trainer = std::make_unique<Trainer>(state, alone);
  // The checkpoint also holds what was pruned.
  LoadOptions options{.partial = true};
  options.number = arguments.getCount("--checkpoint-number", 0);
  std::optional<LoadedCheckpoint> loaded = loadCheckpoint(*trainer, checkpoint, options);
  if (loaded && !loaded->keptWeights.empty())
    throw Error(checkpoint + ": checkpoint " + std::to_string(loaded->number) + " lacks '" +
                loaded->keptWeights.front() + "'; use the program that saved it");
  return trainer;
}

/// Loads the state that a program's text asks for.
std::unique_ptr<Trainer> loadTrained(const Source &source, const Arguments &arguments) {
  std::unique_ptr<Trainer> trainer =
      loadState(std::make_shared<LoadedExecutable>(compileState(source), source.name), arguments);
  if (std::string fault = trainer->findDivergence(StateScope::Weights); !fault.empty())
    throw Error(arguments.getText("--weights") + arguments.getText("--checkpoint") +
                ": training has diverged: " + fault);
  return trainer;
}

void exportToPaddle(const Arguments &arguments) {
  if (arguments.has("--outputs") || arguments.has("--inputs"))
    throw Error("--paddle keeps the program as it was saved, so it takes no --outputs or --inputs");
  std::string program = arguments.getOperand(), target = arguments.getText("-o");
  requireOutsideCheckpoints("the export", target, arguments.getText("--checkpoint"));
  std::string text = readFile(program);
  loadTrained({text, program}, arguments)->withRanks([&](LocalRanks &ranks) {
    writePaddle(ranks, arguments.getText("--paddle"), target);
  });
}

int runExport(const Arguments &arguments) {
  std::string program = arguments.getOperand(), folder = arguments.getText("-o"),
              weights = arguments.getText("--weights"),
              checkpoint = arguments.getText("--checkpoint");
  if (weights.empty() == checkpoint.empty())
    throw Error("give either --weights or --checkpoint");
  if (arguments.has("--checkpoint-number") && checkpoint.empty())
    throw Error("--checkpoint-number needs --checkpoint");
  if (arguments.has("--paddle")) {
    exportToPaddle(arguments);
    return 0;
  }
  std::string programPath = folder + "/program.mlir", weightsPath = folder + "/" + modelFileName;
  std::vector<NamedPath> sources = {{"the program", program}},
                         targets = {{"the export's program", programPath},
                                    {"the export's weights", weightsPath}};
  for (const std::string &file : listWeightFiles(weights))
    sources.push_back({"--weights", file});
  requireSeparateOutputs(sources, targets);
  for (const NamedPath &target : targets)
    requireOutsideCheckpoints(target.role, target.path, checkpoint);

  std::string text = readFile(program);
  std::string pruned =
      prune({text, program}, arguments.getList("--outputs"), arguments.getList("--inputs"));
  std::unique_ptr<Trainer> trainer = loadTrained({pruned, program}, arguments);
  if (!weights.empty())
    warnOfUnused({text, program}, weights);
  if (std::error_code code; !fs::create_directories(folder, code) && code)
    throw Error("cannot make the folder '" + folder + "': " + code.message());
  trainer->withRanks([&](LocalRanks &ranks) { writeState(ranks, weightsPath); });
  writeFile(programPath, pruned);
  return 0;
}

} // namespace

Command getExportCommand() {
  std::vector<Flag> flags = {
      {"--weights", "PATH", "A safetensors file or a Hugging Face folder"},
      {"--checkpoint", "FOLDER", "Checkpoints, saved under any strategy"},
      {"--checkpoint-number", "N", "Which of them; default: the newest"},
      {"--outputs", "NAMES",
       "Outputs or modules, such as logits=lm_head; default: the program's outputs",
       Flag::Use::Repeated},
      {"--inputs", "NAMES", "The inputs that the outputs must need, and no others",
       Flag::Use::Repeated},
      {"--paddle", "MODEL",
       "The Paddle model that the program came from; -o is then a prefix or a .pdparams file"},
      {"-o", "FOLDER", "Where to write program.mlir and model.safetensors", Flag::Use::Required}};
  return {"export", "Write a pruned inference program and its unsharded weights", "PROGRAM", flags,
          runExport};
}

} // namespace autopar
