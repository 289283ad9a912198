#include "Unroll.h"

#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/Executable/Walk.h"
#include "autopar/Support/Error.h"

#include <algorithm>

namespace autopar {

using Instructions = google::protobuf::RepeatedPtrField<proto::Instruction>;

/// Without a call, a frame stays in the buffer, and validation refuses it there.
static void place(proto::Buffer &buffer, int64_t iteration, const proto::Call *call) {
  int64_t offset = 0;
  if (__builtin_mul_overflow(buffer.step(), iteration, &offset) ||
      __builtin_add_overflow(offset, buffer.offset(), &offset))
    throw Error("a buffer's step is too large");
  if (int frame = buffer.frame(); frame != 0 && call != nullptr) {
    if (frame < 0 || frame > call->frames_size())
      throw Error("a buffer lies in frame " + std::to_string(frame) + ", but the Call gives " +
                  std::to_string(call->frames_size()));
    if (__builtin_add_overflow(offset, call->frames(frame - 1), &offset))
      throw Error("the offset of frame " + std::to_string(frame) + " is too large");
    buffer.clear_frame();
  }
  buffer.set_offset(offset);
  buffer.clear_step();
}

/// Once the lists are one, a wait that points outside its own could meet another list's start.
static void checkWaits(const Instructions &list) {
  for (int i = 0; i < list.size(); ++i)
    if (int start = list[i].wait();
        list[i].has_wait() && (start < 0 || start >= i || !list[start].has_start()))
      throw Error("instruction " + std::to_string(i) + ": it waits for no running collective");
}

static void checkRepeat(const proto::Repeat &repeat, int numMicroBatches) {
  if (repeat.first() < 0 || repeat.count() < 0 || repeat.count() > numMicroBatches - repeat.first())
    throw Error("it reaches outside the " + std::to_string(numMicroBatches) + " micro-batches");
  if (std::ranges::any_of(repeat.body(), &proto::Instruction::has_repeat))
    throw Error("its body holds another Repeat");
  if (std::ranges::any_of(repeat.body(), &proto::Instruction::has_call))
    throw Error("its body holds a Call");
  checkWaits(repeat.body());
}

static void appendIteration(const proto::Repeat &repeat, int iteration, const proto::Call *call,
                            Instructions &list) {
  int base = list.size();
  for (const proto::Instruction &original : repeat.body()) {
    proto::Instruction &copy = *list.Add() = original;
    forEachBuffer(copy, [&](proto::Buffer &buffer) { place(buffer, iteration, call); });
    if (copy.has_start())
      copy.mutable_start()->set_micro_batch(repeat.first() + iteration);
    else if (copy.has_tap())
      copy.mutable_tap()->set_micro_batch(repeat.first() + iteration);
    else if (copy.has_wait())
      copy.set_wait(base + copy.wait());
  }
}

static void appendRepeat(const proto::Repeat &repeat, int numMicroBatches, Instructions &list) {
  checkRepeat(repeat, numMicroBatches);
  for (int iteration = 0; iteration < repeat.count(); ++iteration)
    appendIteration(repeat, iteration, nullptr, list);
}

static bool hasTask(const proto::Entry &entry, const proto::Call &call) {
  return call.task() >= 0 && call.task() < entry.tasks_size();
}

static void appendCall(const proto::Call &call, const proto::Entry &entry, Instructions &list) {
  if (!hasTask(entry, call))
    throw Error("it names task " + std::to_string(call.task()) + ", but the entry has " +
                std::to_string(entry.tasks_size()));
  const proto::Repeat &task = entry.tasks(call.task());
  int end = task.first() + task.count();
  if (call.micro_batch() < task.first() || call.micro_batch() >= end)
    throw Error("it is for micro-batch " + std::to_string(call.micro_batch()) + ", but task " +
                std::to_string(call.task()) + " is for [" + std::to_string(task.first()) + ", " +
                std::to_string(end) + ")");
  appendIteration(task, call.micro_batch() - task.first(), &call, list);
}

static void unrollEntry(proto::Entry &entry, int numMicroBatches) {
  for (int i = 0; i < entry.tasks_size(); ++i)
    withContext("task " + std::to_string(i), [&] { checkRepeat(entry.tasks(i), numMicroBatches); });
  checkWaits(entry.instructions());
  Instructions unrolled;
  std::vector<int> newIndices;
  for (int i = 0; i < entry.instructions_size(); ++i) {
    proto::Instruction &instruction = *entry.mutable_instructions(i);
    newIndices.push_back(unrolled.size());
    if (instruction.has_repeat()) {
      withContext("the Repeat at instruction " + std::to_string(i),
                  [&] { appendRepeat(instruction.repeat(), numMicroBatches, unrolled); });
    } else if (instruction.has_call()) {
      withContext("the Call at instruction " + std::to_string(i),
                  [&] { appendCall(instruction.call(), entry, unrolled); });
    } else {
      if (instruction.has_wait())
        instruction.set_wait(newIndices[instruction.wait()]);
      unrolled.Add(std::move(instruction));
    }
  }
  entry.mutable_instructions()->Swap(&unrolled);
  entry.clear_tasks();
}

static double getUnrolledBytes(const proto::Entry &entry) {
  // Measuring walks the whole body, so it is done once for all of a task's calls.
  std::vector<double> taskBytes;
  for (const proto::Repeat &task : entry.tasks())
    taskBytes.push_back(static_cast<double>(task.SpaceUsedLong()));
  double bytes = 0;
  for (const proto::Instruction &instruction : entry.instructions()) {
    if (const proto::Repeat &repeat = instruction.repeat(); repeat.count() > 0)
      bytes += static_cast<double>(repeat.SpaceUsedLong()) * repeat.count();
    else if (instruction.has_call() && hasTask(entry, instruction.call()))
      bytes += taskBytes[instruction.call().task()];
  }
  return bytes;
}

double getUnrolledBytes(const proto::Executable &executable) {
  double bytes = 0;
  for (const proto::Program &program : executable.programs())
    for (const proto::Entry &entry : program.entries())
      bytes += getUnrolledBytes(entry);
  return bytes;
}

void unroll(proto::Program &program, int numMicroBatches) {
  for (proto::Entry &entry : *program.mutable_entries())
    withContext("entry '" + entry.name() + "'", [&] { unrollEntry(entry, numMicroBatches); });
}

} // namespace autopar
