#include "FileLists.h"
#include "Job.h"

#include <cstdlib>

using namespace autopar;

static constexpr const char *description =
    R"(Trains or evaluates a compiled program. Give --weights, and one of --batches, --samples and
--tokens. A run that resumes from --checkpoints needs no --weights.
)";

static constexpr const char *footer =
    R"(SIGTERM, SIGUSR1 or Ctrl-C stops after the step and its checkpoint; a second one stops at once.
AUTOPAR_THREADS sets the number of threads that the ranks divide (default: one per core).
AUTOPAR_POISON=1 and AUTOPAR_EAGER_WAIT=1 help to find a buffer that is reused too early.)";

static std::vector<Flag> getFlags() {
  return {
      {"--weights", "PATH", "The initial weights: safetensors or a Hugging Face folder"},
      {"--steps", "N", "Stop after step N (default: once over the data)"},
      {"--evaluate", "", "Run forward only"},
      {"--output", "PATH", "Write the trained weights as safetensors, to a file or into a folder"},
      {"--batches", "FILE", "Data: safetensors with full batches of every input"},
      {"--samples", "FILE", "Data: a row for each sample; safetensors or NAME=FILE.npy; repeats",
       Flag::Use::Repeated},
      {"--tokens", "PATH...",
       "Data: token ids (flat, .npy, llm.c, Megatron) in files, folders or patterns",
       Flag::Use::Repeated},
      {"--token-type", "TYPE", "The type in a flat token file: u16, u32, i32 or i64"},
      {"--feed", "NAME=WHAT,...", "What each input gets: ids, next, positions, ones or zeros"},
      {"--shuffle", "SEED", "Take the samples in a new order in each epoch"},
      {"--lr", "X", "The highest learning rate (default: the strategy's)"},
      {"--warmup", "N", "Raise the rate linearly over the first N steps"},
      {"--lr-decay", "SHAPE", "After that: constant (default), linear or cosine"},
      {"--min-lr", "X", "Where the decay ends (default: 0)"},
      {"--eval-batches", "FILE", "Held-out data, like --batches"},
      {"--eval-samples", "FILE", "Held-out data, like --samples", Flag::Use::Repeated},
      {"--eval-tokens", "PATH...", "Held-out data, like --tokens", Flag::Use::Repeated},
      {"--eval-every", "N", "Evaluate every N steps, besides after the last"},
      {"--eval-steps", "N", "Evaluate on the first N batches (default: all)"},
      {"--checkpoints", "FOLDER", "Resume from there, and save there at the end or on a signal"},
      {"--checkpoint-every", "N", "Also save every N steps"},
      {"--save-in-background", "", "Write those checkpoints from a copy, while training goes on"},
      {"--keep-last", "N", "Delete all but the newest N checkpoints"},
      {"--resume-from", "NUMBER", "Resume from this checkpoint, not the newest"},
      {"--allow-new-data", "", "If the data or its order has changed, resume at its start"},
      {"--partial-load", "", "Resume with only the state that both checkpoint and program have"},
      {"--format", "FORMAT", "One of text, json or bar (default: bar on a terminal, else text)"},
      {"--log", "FILE", "Also append JSON lines to a file"},
      {"--log-every", "N", "Write a line for every N-th step only"},
      {"--trace", "FILE", "Write a timeline of instructions, for Perfetto"},
      {"--trace-skip", "N", "Start it after N steps of this run (default: 0)"},
      {"--trace-steps", "N", "End it after N steps (default: 3, at most 1000)"},
      {"--transport", "NAME",
       "One of threads, mpi or gloo on CPUs; nccl on GPUs (default: by the launcher)"},
      {"--mapping", "FILE", "Where each rank runs, from autopar plan"},
      {"--timeout", "SECONDS", "How long a rank waits for a peer; may be inf"},
  };
}

int main(int argc, char **argv) {
  // NCCL reads this once, and this process is all ours. It lets communicators run side by side.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", /*replace=*/0);
  auto train = [](const Arguments &arguments) { return run::runJob(run::readOptions(arguments)); };
  std::vector<std::string> words = run::spreadFileLists({argv + std::min(argc, 1), argv + argc},
                                                        getFlags(), {"--tokens", "--eval-tokens"});
  std::vector<char *> pointers = {argv[0]};
  for (std::string &word : words)
    pointers.push_back(word.data());
  return runTool({"autopar-run", description, "EXECUTABLE", getFlags(), train, {}, footer},
                 static_cast<int>(pointers.size()), pointers.data());
}
