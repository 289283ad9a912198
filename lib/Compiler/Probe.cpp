// Each figure comes from a small program that runs like any other, with a rank on every core, and
// from the trace of its one costly instruction.

#include "autopar/Compiler/Probe.h"

#include "autopar/Compiler/Compiler.h"
#include "autopar/Core/Executable.h"
#include "autopar/Planner/Cost.h"
#include "autopar/Runtime/Trainer.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/Host.h"
#include "llvm/Support/FormatVariadic.h"

#include <random>

namespace autopar {
namespace {

using Clock = std::chrono::steady_clock;

struct Timing {
  double seconds;
  proto::Instruction instruction;
};

/// `body` has its type's name as $T. Gives the median time of the instructions of one kind.
Timing measure(std::string body, const std::string &type, int ranks,
               proto::Instruction::OperationCase kind) {
  for (size_t at = 0; (at = body.find("$T")) != std::string::npos;)
    body.replace(at, 2, "tensor<" + type + ">");
  proto::Strategy strategy =
      parseStrategy(llvm::formatv("mesh: 'x={0}'", ranks).str(), "the probe");
  Trainer trainer(
      std::make_shared<LoadedExecutable>(compile({body, "the probe"}, strategy), "the probe"),
      {{.transport = "threads"}});
  std::vector<double> times;
  Timing timing{};
  trainer.withRanks([&](LocalRanks &all) {
    // A processor multiplies zeros at a higher clock. These bytes make floats of modest size.
    all.run([&](int rank, Executor &executor) {
      std::minstd_rand random(rank + 1);
      for (auto [index, buffer] : llvm::enumerate(all.getExecutable().getProgram(rank).state()))
        executor.fillState(static_cast<int>(index), [&](std::byte *target) {
          std::generate_n(target, buffer.bytes(), [&] { return std::byte(56 + random() % 8); });
        });
    });
    std::mutex mutex;
    // Several runs in a row keep the ranks side by side, which starting their threads does not.
    for (auto end = Clock::now() + std::chrono::milliseconds(800); Clock::now() < end;)
      all.run([&](int, Executor &executor) {
        executor.run("evaluate");
        executor.startTrace();
        for (int run = 0; run < 4; ++run)
          executor.run("evaluate");
        std::vector<TimedInstruction> trace = executor.stopTrace();
        std::scoped_lock lock(mutex);
        for (const auto &[entry, index, begin, finish] : trace) {
          if (entry->instructions(index).operation_case() != kind)
            continue;
          timing.instruction = entry->instructions(index);
          times.push_back(std::chrono::duration<double>(finish - begin).count());
        }
      });
  });
  llvm::sort(times);
  timing.seconds = times.at(times.size() / 2);
  return timing;
}

std::string withOperands(const std::string &ops) {
  return "ap.global frozen @a : $T\nap.global frozen @b : $T\nap.entry @evaluate {\n"
         "%a = ap.read @a : $T\n%b = ap.read @b : $T\n" +
         ops + "\nap.output \"y\", %y : $T\n}";
}

/// The peak with which the cost model gives the measured time, at that bandwidth.
double measureMatmuls(proto::DType dtype, int size, double bandwidth, int cores) {
  std::string type = llvm::formatv("{0}x{0}x{1}", size, getName(dtype));
  double seconds = measure(withOperands(R"(%y = ap.dot "mk,kn->mn" %a, %b : ($T, $T) -> $T)"), type,
                           cores, proto::Instruction::kMatmul)
                       .seconds;
  auto predict = [&, side = static_cast<double>(size)](double flops, double bytes) {
    Cluster one{.nodes = {{}}, .devices = {{.figures = {flops, flops, flops, 1, bytes, bytes, 1}}}};
    return CostModel(one, 1).getSeconds(CostModel::Matmul{dtype, 1, side, side, side});
  };
  return predict(1e9, INFINITY) /
         std::max(seconds - predict(INFINITY, bandwidth * 1e9), seconds / 2);
}

double measureBandwidth(int64_t elements, int cores) {
  auto [seconds, instruction] =
      measure(withOperands("%y = ap.add %a, %b : $T"), std::to_string(elements) + "xf32", cores,
              proto::Instruction::kLaunch);
  return instruction.launch().bytes() / seconds / 1e9;
}

double measureOperations(int cores) {
  auto [seconds, instruction] =
      measure(withOperands("%0 = ap.exp %a : $T\n%1 = ap.mul %0, %b : $T\n%2 = ap.tanh %1 : $T\n"
                           "%y = ap.add %2, %a : $T"),
              "32768xf32", cores, proto::Instruction::kLaunch);
  return instruction.launch().operations() / seconds / 1e9;
}

double measureAllReduce(int64_t elements, int ranks) {
  std::string body = llvm::formatv(R"(module attributes {{dist.mesh = "x={0}"} {{
      ap.global frozen @a : tensor<{0}x{1}xf32> {{dist.axes = "x,_"}
      ap.entry @evaluate {{
        %a = ap.read @a : tensor<{0}x{1}xf32>
        %y = ap.reduce sum %a dims [0] : tensor<{0}x{1}xf32> -> $T
        ap.output "y", %y : $T
      }})",
                                   ranks, elements);
  return measure(body, std::to_string(elements) + "xf32", ranks, proto::Instruction::kWait).seconds;
}

} // namespace

std::string probeNode(int nodes) {
  int cores = getNumHostThreads();
  double memory = findCluster({}).devices.front().figures.memoryBytes;
  // Together the large tensors exceed any cache, and take at most a sixteenth of the memory.
  auto large = static_cast<int64_t>(std::min(memory / 16 / 12, 0x1p24));
  // The small ones exceed a core's own cache.
  double bandwidth = measureBandwidth(1 << 19, cores);
  std::string text = llvm::formatv(
      R"({{"machines": {0}, "devices_per_machine": {1},
 "device": {{"type": "CPU", "memory": {2:f3}, "sp_gflops": {3:f1}, "dp_gflops": {4:f2}, "hp_gflops": {8:f1},
            "memory_bandwidth": {5:f2}, "cache_bandwidth": {6:f2}, "kernel_gops": {7:f1}})",
      nodes, cores, memory / 0x1p30, measureMatmuls(proto::F32, 1024, bandwidth, cores),
      measureMatmuls(proto::F64, 256, bandwidth, cores), measureBandwidth(large, cores), bandwidth,
      measureOperations(cores), measureMatmuls(proto::BF16, 1024, bandwidth, cores));
  if (cores > 1) {
    constexpr int64_t elements = 1 << 22;
    double steps = 2.0 * (cores - 1), latency = measureAllReduce(16, cores);
    double seconds = std::max(measureAllReduce(elements, cores) - latency, 1e-6);
    text += llvm::formatv(R"(,
 "intra_link": {{"bandwidth": {0:f3}},
 "alpha_latency": {{"base": {{"ring": 0}, "intra": {{"ring": {1:f3}}})",
                          steps / cores * 4 * elements / seconds / 1e9, latency / steps * 1e6);
  }
  return text + "}\n";
}

} // namespace autopar
