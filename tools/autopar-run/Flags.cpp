#include "Options.h"

namespace autopar::run {

std::span<const Flag> getFlags() {
  static const std::vector<Flag> flags = {
      {"--weights", "PATH", "the initial weights: safetensors or a Hugging Face folder"},
      {"--steps", "N", "stop after step N (default: once over the data)"},
      {"--evaluate", "", "run forward only"},
      {"--output", "PATH", "write the trained weights as safetensors, to a file or into a folder"},
      {"--batches", "FILE", "data: safetensors with full batches of every input"},
      {"--samples", "FILE", "data: a row for each sample; safetensors or NAME=FILE.npy; repeats",
       true},
      {"--tokens", "FILE", "data: token ids, cut into windows; flat, .npy, llm.c's or Megatron's"},
      {"--token-type", "TYPE", "of a flat token file: u16, u32, i32 or i64"},
      {"--feed", "NAME=WHAT,...", "what each input gets: ids, next, positions, ones or zeros"},
      {"--shuffle", "SEED", "take the samples in a new order in each epoch"},
      {"--lr", "X", "the highest learning rate (default: the strategy's)"},
      {"--warmup", "N", "raise the rate linearly over the first N steps"},
      {"--lr-decay", "SHAPE", "after that: constant (default), linear or cosine"},
      {"--min-lr", "X", "where the decay ends (default: 0)"},
      {"--eval-batches", "FILE", "held-out data, like --batches"},
      {"--eval-samples", "FILE", "held-out data, like --samples", true},
      {"--eval-tokens", "FILE", "held-out data, like --tokens"},
      {"--eval-every", "N", "evaluate every N steps, besides after the last"},
      {"--eval-steps", "N", "evaluate on the first N batches (default: all)"},
      {"--checkpoints", "FOLDER", "resume from there, and save there at the end or on a signal"},
      {"--checkpoint-every", "N", "also save every N steps"},
      {"--keep-last", "N", "delete all but the newest N checkpoints"},
      {"--resume-from", "NUMBER", "resume from this checkpoint, not the newest"},
      {"--allow-new-data", "", "if the data or its order has changed, resume at its start"},
      {"--partial-load", "", "resume with only the state that both checkpoint and program have"},
      {"--format", "FORMAT", "text, json or bar (default: bar on a terminal, else text)"},
      {"--log", "FILE", "also append JSON lines to a file"},
      {"--log-every", "N", "write a line for every N-th step only"},
      {"--trace", "FILE", "write a timeline of instructions, for Perfetto"},
      {"--trace-skip", "N", "start it after N steps of this run (default: 0)"},
      {"--trace-steps", "N", "end it after N steps (default: 3, at most 1000)"},
      {"--transport", "NAME",
       "threads, mpi or gloo on CPUs; nccl on GPUs (default: by the launcher)"},
      {"--mapping", "FILE", "where each rank runs, from autopar plan"},
      {"--timeout", "SECONDS", "how long a rank waits for a peer; may be inf"},
      {"--help", "", "print this text"},
      {"--version", "", "print the version"},
  };
  return flags;
}

std::string getUsage() {
  std::string text = R"(usage: autopar-run EXECUTABLE --weights PATH DATA [options]

Trains or evaluates a compiled program. DATA is one of --batches, --samples and --tokens.
A run that resumes from --checkpoints needs no --weights.

)";
  constexpr size_t helpColumn = 26;
  for (const Flag &flag : getFlags()) {
    std::string start = "  " + flag.name + " " + flag.value + " ";
    start.resize(std::max(start.size(), helpColumn), ' ');
    text += start + flag.help + "\n";
  }
  return text + R"(
SIGTERM, SIGUSR1 or Ctrl-C stops after the step and its checkpoint; a second one stops at once.
AUTOPAR_THREADS sets the number of threads that the ranks divide (default: one per core).
AUTOPAR_POISON=1 and AUTOPAR_EAGER_WAIT=1 help to find a buffer that is reused too early.
)";
}

} // namespace autopar::run
