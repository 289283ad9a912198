#include "autopar/Runtime/Executor.h"

#include "autopar/Core/Error.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace autopar {

static int64_t getWorkspaceStride(const proto::Program &program) {
  return (program.workspace_bytes() + 63) / 64 * 64;
}

static std::vector<Interval> getWorkingRanges(const proto::Program &program) {
  std::vector<Interval> taken = {{program.scratch_bytes(), program.scratch_bytes()}};
  for (const proto::Buffer &input : program.inputs())
    if (input.space() == proto::Buffer::SCRATCH)
      taken.push_back({input.offset(), input.offset() + input.bytes()});
  std::ranges::sort(taken);
  std::vector<Interval> ranges;
  int64_t begin = 0;
  for (const Interval &input : taken) {
    if (begin < input.begin)
      ranges.push_back({begin, input.begin});
    begin = std::max(begin, input.end);
  }
  return ranges;
}

int64_t Executor::getRequiredBytes(const proto::Program &program, const Device &device) {
  // The clamp is far beyond any machine, and keeps the product from overflowing.
  int64_t workspace = std::min(getWorkspaceStride(program), int64_t{1} << 48);
  return program.state_bytes() + program.scratch_bytes() + std::ssize(program.constants()) +
         workspace * device.getNumThreads();
}

Executor::Executor(const LoadedExecutable &executable, Device &device, Transport &transport,
                   Memory state, Kernels kernels, DebugSwitches switches)
    : executable(executable), device(device), transport(transport),
      program(executable.getProgram(transport.getRank())), switches(switches),
      workingRanges(getWorkingRanges(program)) {
  int rank = transport.getRank();
  bindings.spaces[proto::Buffer::STATE] = std::move(state);
  bindings.spaces[proto::Buffer::SCRATCH] = device.allocate(program.scratch_bytes(), "scratch");
  bindings.spaces[proto::Buffer::CONSTANTS] =
      uploadConstant(std::as_bytes(std::span(program.constants())), "constants");
  bindings.spaces[proto::Buffer::RANK_TABLE] =
      uploadConstant(std::as_bytes(executable.getRankTable(rank)), "the rank table");
  bindings.workspaceBytes = getWorkspaceStride(program);
  bindings.workspace =
      device.allocate(bindings.workspaceBytes * device.getNumThreads(), "the workspace");
  bindings.kernels = std::move(kernels);

  for (const TensorSpec &spec : executable.getState())
    stateShards.push_back(getShard(spec.layout, executable.getMesh(), rank));
  for (const TensorSpec &spec : executable.getInputs()) {
    inputShards.push_back(getShard(spec.layout, executable.getMesh(), rank));
    inputShapes.push_back(inputShards.back().getShape());
    denseInputs.push_back(Shard::whole(inputShapes.back()));
  }
  for (const proto::Entry &entry : program.entries())
    entries.push_back(resolve(entry));
}

Memory Executor::uploadConstant(std::span<const std::byte> bytes, std::string_view purpose) {
  Memory memory = device.allocate(std::ssize(bytes), purpose);
  device.upload({memory.get(), bytes.size()},
                [&](std::byte *target) { std::ranges::copy(bytes, target); });
  return memory;
}

Executor::ResolvedEntry Executor::resolve(const proto::Entry &entry) {
  std::vector<std::function<void()>> calls;
  std::vector<Request *> startedBy(entry.instructions_size());
  for (const proto::Instruction &instruction : entry.instructions()) {
    if (instruction.has_start()) {
      const proto::Collective &collective = instruction.start();
      requests.push_back(transport.prepare(resolveCollective(
          collective, executable.getMesh(), transport.getRank(), executable.getNumMicroBatches())));
      Request *request = startedBy[calls.size()] = requests.back().get();
      calls.emplace_back([request, isEager = switches.eagerWait,
                          source = bindings.getAddress(collective.source()),
                          target = bindings.getAddress(collective.target())] {
        request->start(source, target);
        if (isEager)
          request->wait();
      });
    } else if (instruction.has_wait() && switches.eagerWait) {
      calls.emplace_back([] {});
    } else if (instruction.has_wait()) {
      calls.emplace_back([request = startedBy[instruction.wait()]] { request->wait(); });
    } else {
      calls.push_back(device.prepare(instruction, bindings));
    }
  }
  return {&entry, std::move(calls)};
}

void Executor::uploadShard(const DLTensor &tensor, const Shard &shard, proto::DType dtype,
                           const proto::Buffer &buffer) {
  device.upload({bindings.getAddress(buffer), static_cast<size_t>(buffer.bytes())},
                [&](std::byte *target) { extractShard(tensor, shard, dtype, target); });
}

void Executor::setState(int index, const DLTensor &tensor) {
  uploadShard(tensor, stateShards[index], executable.getState()[index].dtype, program.state(index));
}

void Executor::fillState(int index, FunctionRef<void(std::byte *)> produce) {
  const proto::Buffer &buffer = program.state(index);
  device.upload({bindings.getAddress(buffer), static_cast<size_t>(buffer.bytes())}, produce);
}

void Executor::setInput(int index, const DLTensor &tensor, bool isShard) {
  uploadShard(tensor, (isShard ? denseInputs : inputShards)[index],
              executable.getInputs()[index].dtype, program.inputs(index));
}

const std::byte *Executor::read(const proto::Buffer &buffer) const {
  return device.download({bindings.getAddress(buffer), static_cast<size_t>(buffer.bytes())});
}

void Executor::poisonScratch() {
  std::byte *scratch = bindings.spaces[proto::Buffer::SCRATCH].get();
  // All ones is a NaN in every floating-point type.
  for (const Interval &range : workingRanges)
    device.upload({scratch + range.begin, scratch + range.end},
                  [&](std::byte *target) { std::memset(target, 0xff, range.size()); });
}

void Executor::run(std::string_view entryName) {
  for (const ResolvedEntry &entry : entries) {
    if (entry.message->name() != entryName)
      continue;
    if (switches.poison)
      poisonScratch();
    int index = 0;
    try {
      if (!trace) {
        for (; index < std::ssize(entry.calls); ++index)
          entry.calls[index]();
        continue;
      }
      for (; index < std::ssize(entry.calls); ++index) {
        auto begin = std::chrono::steady_clock::now();
        entry.calls[index]();
        trace->push_back({entry.message, index, begin, std::chrono::steady_clock::now()});
      }
    } catch (const std::exception &error) {
      const std::string &location = entry.message->instructions(index).location();
      throw Error("rank " + std::to_string(transport.getRank()) + " failed" +
                  (location.empty() ? "" : " at " + location) + ": " + error.what());
    }
  }
}

std::vector<TimedInstruction> Executor::stopTrace() {
  return std::exchange(trace, std::nullopt).value_or(std::vector<TimedInstruction>());
}

void Executor::examineChecks(std::string_view entryName) const {
  const proto::Entry *entry = findEntry(program, entryName);
  if (entry == nullptr)
    return;
  for (const proto::IndexCheck &check : entry->checks()) {
    int64_t worst = 0;
    std::memcpy(&worst, read(check.worst()), sizeof(worst));
    if (worst < 0 || worst >= check.limit())
      throw Error((check.location().empty() ? "" : check.location() + ": ") + check.subject() +
                  " gives the index " + std::to_string(worst) + ", which is outside [0, " +
                  std::to_string(check.limit()) + ")");
  }
}

} // namespace autopar
