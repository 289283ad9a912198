#include "autopar/Runtime/Executor/Executor.h"

#include "StateWrites.h"
#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace autopar {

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

static std::string describePlace(const proto::Instruction &instruction) {
  return instruction.location().empty() ? "" : " at " + instruction.location();
}

Executor::Executor(const LoadedExecutable &executable, Device &device, Transport &transport,
                   const Arenas &arenas, Kernels kernels, DebugSwitches switches,
                   std::map<int64_t, int64_t> stateShifts)
    : executable(executable), device(device), transport(transport),
      program(executable.getProgram(transport.getRank())), switches(switches),
      areCopiesStale(arenas.hasStaleCopies), workingRanges(getWorkingRanges(program)) {
  int rank = transport.getRank();
  bindings.spaces[proto::Buffer::STATE] = arenas.state;
  bindings.spaces[proto::Buffer::SCRATCH] = arenas.scratch;
  bindings.spaces[proto::Buffer::CONSTANTS] =
      uploadConstant(std::as_bytes(std::span(program.constants())), "constants");
  bindings.spaces[proto::Buffer::RANK_TABLE] =
      uploadConstant(std::as_bytes(executable.getRankTable(rank)), "the rank table");
  bindings.workspaceBytes = Arenas::getWorkspaceBytes(program);
  bindings.fallbackWorkspaceBytes = program.fallback_workspace_bytes();
  bindings.workspace = arenas.workspace;
  if (executable.isOnGpu(rank))
    bindings.spaces[proto::Buffer::WORKSPACE] = bindings.workspace;
  bindings.kernels = std::move(kernels);
  bindings.stateShifts = std::move(stateShifts);

  for (const TensorSpec &spec : executable.getState())
    stateShards.push_back(getShard(spec.layout, executable.getMesh(), rank));
  for (const TensorSpec &spec : executable.getInputs()) {
    inputShards.push_back(getShard(spec.layout, executable.getMesh(), rank));
    inputShapes.push_back(inputShards.back().getShape());
    denseInputs.push_back(Shard::full(inputShapes.back()));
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
  std::vector<Transport::Start> group;
  for (const proto::Instruction &instruction : entry.instructions()) {
    if (!group.empty() && !instruction.has_start())
      throw Error("malformed executable: a collective joins an instruction that is no collective");
    if (instruction.has_start()) {
      // One rank alone gets a transport that knows only the host's memory.
      if (isForGpu(executable.getMessage()) && transport.getNumRanks() == 1)
        throw Error("malformed executable: it is for one GPU, but has a collective");
      const proto::Collective &collective = instruction.start();
      ResolvedCollective resolved = executable.resolve(collective, transport.getRank());
      resolved.location = instruction.location();
      requests.push_back(transport.prepare(std::move(resolved)));
      Request *request = startedBy[calls.size()] = requests.back().get();
      group.push_back({request, bindings.getAddress(collective.source()),
                       bindings.getAddress(collective.target())});
      // The last of a group starts them all.
      calls.emplace_back(
          [this, starts = collective.joins_next() ? decltype(group)() : std::exchange(group, {})] {
            transport.startTogether(starts);
            for (const Transport::Start &start : starts)
              if (switches.eagerWait)
                start.request->wait();
          });
    } else if (instruction.has_tap()) {
      calls.emplace_back([this, &tap = instruction.tap()] {
        if (observer)
          observer(tap, read(tap.buffer()));
      });
    } else if (instruction.has_wait() && switches.eagerWait) {
      calls.emplace_back([] {});
    } else if (instruction.has_wait()) {
      calls.emplace_back([request = startedBy[instruction.wait()]] { request->wait(); });
    } else {
      withContext("cannot prepare the instruction" + describePlace(instruction),
                  [&] { calls.push_back(device.prepare(instruction, bindings)); });
    }
  }
  std::vector<std::span<const std::byte>> results;
  for (const proto::Output &output : entry.outputs())
    results.emplace_back(getBytes(output.buffer()));
  for (const proto::IndexCheck &check : entry.checks())
    results.emplace_back(getBytes(check.worst()));
  for (const proto::Follower &follower : entry.followers())
    results.emplace_back(getBytes(follower.condition()));
  StateWrites writes = isForGpu(executable.getMessage()) || isMixed(executable.getMessage())
                           ? StateWrites()
                           : findStateWrites(executable, program, entry);
  ResolvedEntry resolved = {&entry, std::move(calls),
                            device.prepareEntry(entry.name(), std::move(results)),
                            std::move(startedBy), writes.commit};
  for (const proto::Buffer *buffer : writes.early)
    resolved.backups.emplace_back(getBytes(*buffer), buffer->bytes());
  return resolved;
}

std::span<std::byte> Executor::getBytes(const proto::Buffer &buffer) const {
  return {bindings.getAddress(buffer), static_cast<size_t>(buffer.bytes())};
}

void Executor::setState(int index, const DLTensor &tensor) {
  *areCopiesStale |= executable.getState()[index].isWeight();
  device.uploadShard(getBytes(program.state(index)), tensor, stateShards[index],
                     executable.getState()[index].dtype);
}

void Executor::fillState(int index, FunctionRef<void(std::byte *)> produce) {
  *areCopiesStale |= executable.getState()[index].isWeight();
  device.upload(getBytes(program.state(index)), produce);
}

void Executor::setInput(int index, const DLTensor &tensor, bool isShard) {
  device.uploadShard(getBytes(program.inputs(index)), tensor,
                     (isShard ? denseInputs : inputShards)[index],
                     executable.getInputs()[index].dtype);
}

const std::byte *Executor::read(const proto::Buffer &buffer) const {
  return device.download(getBytes(buffer));
}

const std::byte *Executor::readResult(const proto::Buffer &buffer) const {
  return lastRunner->getResult(getBytes(buffer));
}

void Executor::poisonScratch() {
  // All ones is a NaN in every floating-point type.
  constexpr std::byte poison{0xff};
  std::byte *scratch = bindings.spaces[proto::Buffer::SCRATCH].get();
  for (const Interval &range : workingRanges)
    device.fill({scratch + range.begin, scratch + range.end}, poison);
  if (std::byte *workspace = bindings.spaces[proto::Buffer::WORKSPACE].get())
    device.fill({workspace, workspace + program.workspace_bytes()}, poison);
}

void Executor::skip(const ResolvedEntry &entry, int index) {
  const proto::Instruction &instruction = entry.message->instructions(index);
  const proto::Buffer &target = instruction.start().target();
  if (instruction.has_start() && target.space() == proto::Buffer::STATE) {
    entry.started[index]->start(bindings.getAddress(instruction.start().source()),
                                discarded.emplace_back(target.bytes()).data());
    if (switches.eagerWait)
      entry.started[index]->wait();
  } else if (instruction.has_start() || instruction.has_wait()) {
    entry.calls[index]();
  }
}

void Executor::undo(std::string_view entryName) {
  discarded.clear();
  for (const ResolvedEntry &entry : entries)
    if (entry.message->name() == entryName)
      for (const auto &[state, old] : entry.backups)
        std::ranges::copy(old, state.begin());
}

void Executor::run(std::string_view entryName, Interrupt *interrupt) {
  // A program without copies of its own leaves those of the others stale.
  if (entryName != "check" && findEntry(program, "round") != nullptr &&
      std::exchange(*areCopiesStale, false))
    run("round");
  for (ResolvedEntry &entry : entries) {
    if (entry.message->name() != entryName)
      continue;
    lastRunner = entry.runner.get();
    auto count = static_cast<int>(entry.calls.size());
    // The instruction being issued. A device that works behind the host fails outside of any.
    int current = -1;
    auto issue = [&](int index) {
      current = index;
      if (isStopped)
        throw Error("the job was stopped");
      if (interrupt != nullptr && (index == entry.commit ? !interrupt->hold() : interrupt->isDue()))
        skip(entry, index);
      else
        entry.calls[index]();
      current = -1;
    };
    if (interrupt != nullptr)
      for (auto &[state, old] : entry.backups)
        std::ranges::copy(state, old.begin());
    try {
      if (switches.poison)
        poisonScratch();
      if (!trace) {
        entry.runner->run([&] {
          for (int index = 0; index < count; ++index)
            issue(index);
          transport.rejoin();
        });
        continue;
      }
      for (int index = 0; const auto &[begin, end] : entry.runner->trace(count, issue))
        trace->push_back({entry.message, index++, begin, end});
    } catch (const std::exception &error) {
      std::string place = current < 0 ? " in entry '" + entry.message->name() + "'"
                                      : describePlace(entry.message->instructions(current));
      throw Error("rank " + std::to_string(transport.getRank()) + " failed" + place + ": " +
                  error.what());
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
    std::memcpy(&worst, readResult(check.worst()), sizeof(worst));
    if (worst >= 0 && worst < check.limit())
      continue;
    std::string place = check.location().empty() ? "" : check.location() + ": ";
    if (!check.message().empty())
      throw Error(place + check.message());
    throw Error(place + check.subject() + " gives the index " + std::to_string(worst) +
                ", which is outside [0, " + std::to_string(check.limit()) + ")");
  }
}

} // namespace autopar
