#include "Trace.h"

#include "Json.h"
#include "autopar/Core/File.h"
#include "autopar/Support/Text.h"

namespace autopar::run {

static std::string printMicroseconds(std::chrono::steady_clock::duration time) {
  return printJson(std::chrono::duration<double, std::micro>(time).count());
}

static std::string getKind(const proto::Instruction &instruction) {
  if (instruction.has_launch())
    return "kernel";
  if (instruction.has_library())
    return instruction.library().routine();
  if (instruction.has_attention() && instruction.attention().has_output_gradient())
    return "attention_gradient";
  const auto *field =
      proto::Instruction::descriptor()->FindFieldByNumber(instruction.operation_case());
  return std::string(field->name());
}

static std::string getKind(const proto::Collective &collective) {
  return toLower(proto::Collective::Kind_Name(collective.kind()));
}

/// The event's "args".
static std::string describe(const proto::Instruction &instruction) {
  std::string text = R"("args":{"location":)" + quoteJson(instruction.location());
  if (instruction.has_matmul()) {
    const proto::Matmul &matmul = instruction.matmul();
    text += R"(,"batch":)" + printShape(Shape(matmul.batch().begin(), matmul.batch().end())) +
            R"(,"mnk":)" + printShape(Shape{matmul.m(), matmul.n(), matmul.k()});
  } else if (const proto::LibraryCall &call = instruction.library(); instruction.has_library()) {
    std::string shapes;
    for (const auto *operands : {&call.inputs(), &call.outputs()})
      for (const proto::LibraryCall::Operand &operand : *operands)
        shapes += (shapes.empty() ? "" : ",") +
                  printShape(Shape(operand.shape().begin(), operand.shape().end()));
    text += R"(,"shapes":[)" + shapes + "]";
  } else if (instruction.has_launch()) {
    text += R"(,"kernel":)" + std::to_string(instruction.launch().kernel()) + R"(,"elements":)" +
            std::to_string(instruction.launch().elements()) + R"(,"bytes":)" +
            printJson(instruction.launch().bytes());
  } else if (instruction.has_attention()) {
    const proto::Attention &op = instruction.attention();
    text += R"(,"sizes":)" +
            printShape(Shape{op.batch(), op.heads(), op.queries(), op.keys(), op.key_width(),
                             op.value_width()}) +
            R"(,"causal":)" + (op.is_causal() ? "true" : "false");
  } else if (instruction.has_copy() || instruction.has_zero()) {
    const proto::Buffer &written =
        instruction.has_copy() ? instruction.copy().target() : instruction.zero();
    text += R"(,"bytes":)" + std::to_string(written.bytes() * (instruction.has_copy() ? 2 : 1));
  } else if (instruction.has_start()) {
    const proto::Collective &collective = instruction.start();
    text += R"(,"from":)" + quoteJson(collective.source_layout()) + R"(,"to":)" +
            quoteJson(collective.target_layout()) + R"(,"bytes":)" +
            std::to_string(std::max(collective.source().bytes(), collective.target().bytes()));
  }
  return text + "}";
}

Trace::Trace(Trainer &trainer) : trainer(trainer) {
  // Nodes have different clocks, but leave a gather at about the same time.
  trainer.withRanks([](LocalRanks &ranks) { ranks.getWorld().gather("", "starting the trace"); });
  origin = Time::clock::now();
  for (int rank : trainer.getRanks())
    add(rank, 'M', "process_name", origin,
        R"("args":{"name":"rank )" + std::to_string(rank) + R"("})");
}

void Trace::add(int rank, char phase, const std::string &name, Time time,
                const std::string &members) {
  // Perfetto takes process 0 for the system's idle task.
  std::string id = std::to_string(rank + 1);
  events += ",\n" + (R"({"name":)" + quoteJson(name)) + R"(,"ph":")" + phase + R"(","pid":)" + id +
            R"(,"tid":)" + id + R"(,"ts":)" + printMicroseconds(time - origin) + "," + members +
            "}";
}

void Trace::addRank(int rank, int64_t step, std::span<const TimedInstruction> instructions) {
  auto addSlice = [&](const std::string &name, const std::string &kind, Time begin, Time end,
                      const std::string &arguments) {
    add(rank, 'X', name, begin,
        R"("cat":")" + kind + R"(","dur":)" + printMicroseconds(end - begin) + "," + arguments);
  };
  for (size_t i = 0; i < instructions.size(); ++i) {
    const auto &[entry, index, begin, end] = instructions[i];
    // An entry's instructions all run, in order.
    std::span<const TimedInstruction> run =
        instructions.subspan(i - index, entry->instructions_size());
    if (index == 0)
      addSlice(entry->name(), "entry", begin, run.back().end,
               R"("args":{"step":)" + std::to_string(step) + "}");

    const proto::Instruction &instruction = entry->instructions(index);
    std::string kind = getKind(instruction);
    if (!instruction.has_wait()) {
      addSlice(instruction.has_start() ? "start " + getKind(instruction.start()) : kind, kind,
               begin, end, describe(instruction));
      continue;
    }
    const proto::Instruction &start = entry->instructions(instruction.wait());
    std::string name = getKind(start.start());
    addSlice("wait " + name, kind, begin, end, describe(start));
    // Collectives overlap without nesting, which only asynchronous events may do.
    std::string identity =
        R"("cat":"collective","id2":{"local":")" + std::to_string(++numCollectives) + R"("})";
    add(rank, 'b', name, run[instruction.wait()].begin, identity + "," + describe(start));
    add(rank, 'e', name, end, identity);
  }
}

void Trace::record(int64_t step, FunctionRef<void()> call) {
  trainer.withRanks([](LocalRanks &ranks) {
    for (const std::unique_ptr<Executor> &executor : ranks.getExecutors())
      executor->startTrace();
  });
  call();
  trainer.withRanks([&](LocalRanks &ranks) {
    for (const std::unique_ptr<Executor> &executor : ranks.getExecutors())
      addRank(executor->getRank(), step, executor->stopTrace());
  });
  ++numSteps;
}

void Trace::write(const std::string &path) {
  trainer.withRanks([&](LocalRanks &ranks) {
    World &world = ranks.getWorld();
    std::vector<std::string> parts = world.gather(events, "collecting the trace");
    world.together("writing the trace", [&] {
      if (world.getProcess() != 0)
        return;
      std::string text = R"({"traceEvents":[)" + parts[0].substr(1);
      for (const std::string &part : std::span(parts).subspan(1))
        text += part;
      writeFile(path, text + "\n]}\n");
    });
  });
}

} // namespace autopar::run
