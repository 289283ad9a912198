#include "autopar/Support/Launcher.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

namespace autopar {

std::string getVariable(const char *name) {
  const char *value = std::getenv(name);
  return value != nullptr ? value : "";
}

int getNumberVariable(const char *name, int least, int most) {
  std::string text = getVariable(name);
  if (std::optional<int> number = parseInRange(text, least, most))
    return *number;
  throw Error(std::string("the environment's ") + name + " is " + quote(text) +
              ", which is no number from " + std::to_string(least) + " to " + std::to_string(most));
}

std::string Launcher::describe() const {
  std::string count = std::to_string(numProcesses);
  return std::string(kind == Kind::Torchrun ? "torchrun"
                     : kind == Kind::Paddle ? "paddle.distributed.launch"
                     : kind == Kind::Srun   ? "srun"
                                            : "mpirun") +
         " has started " + count + (numProcesses == 1 ? " process (" : " processes (") + variable +
         "=" + count + ")";
}

std::optional<Launcher> findLauncher() {
  using enum Launcher::Kind;
  auto isSet = [](const char *name) { return !getVariable(name).empty(); };
  auto read = [](Launcher::Kind kind, const char *name) {
    return Launcher{kind, getNumberVariable(name, 1, INT_MAX), name};
  };
  // Some clusters set Paddle's variables once for each node. Only its launcher sets the rank within
  // the node.
  bool hasPaddle = std::ranges::all_of(
      std::array{"PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "PADDLE_TRAINER_ENDPOINTS"}, isSet);
  if (hasPaddle && isSet("PADDLE_RANK_IN_NODE"))
    return read(Paddle, "PADDLE_TRAINERS_NUM");
  // Some clusters set torchrun's variables once for each node, on which mpirun then starts more
  // processes.
  bool isInherited = !isSet("TORCHELASTIC_RUN_ID") && isSet("OMPI_COMM_WORLD_SIZE") &&
                     getVariable("OMPI_COMM_WORLD_SIZE") != getVariable("WORLD_SIZE");
  if (!isInherited &&
      std::ranges::all_of(std::array{"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}, isSet))
    return read(Torchrun, "WORLD_SIZE");
  for (const char *name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"})
    if (isSet(name))
      return read(Mpirun, name);
  // SLURM_NTASKS would not do, since a batch script has it too.
  if (isSet("SLURM_STEP_NUM_TASKS"))
    return read(Srun, "SLURM_STEP_NUM_TASKS");
  if (hasPaddle)
    return read(Paddle, "PADDLE_TRAINERS_NUM");
  return std::nullopt;
}

std::optional<int> findLaunchersGpu() {
  std::optional<Launcher> launcher = findLauncher();
  std::string selected = getVariable("FLAGS_selected_gpus");
  if (!launcher || launcher->kind != Launcher::Kind::Paddle || trim(selected).empty())
    return std::nullopt;
  // A node's only process gets all of its GPUs, and Paddle too takes the first.
  if (std::optional<int> ordinal = parseInRange(split(selected, ',').front(), 0))
    return ordinal;
  throw Error("the environment's FLAGS_selected_gpus is " + quote(selected) +
              ", which is no list of GPUs' numbers");
}

bool isSwitchedOn(const char *name, bool byDefault) {
  std::string text = getVariable(name);
  if (!text.empty() && text != "0" && text != "1")
    throw Error(name + (" is " + quote(text)) + "; set it to 0 or 1");
  return text.empty() ? byDefault : text == "1";
}

} // namespace autopar
