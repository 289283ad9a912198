#include "Unroll.h"

#include "autopar/Core/Error.h"
#include "autopar/Runtime/LoadedExecutable.h"

#include <algorithm>

namespace autopar {

namespace pb = google::protobuf;
using Instructions = pb::RepeatedPtrField<proto::Instruction>;

/// Finds the buffers by reflection, so that a new kind of instruction needs nothing here.
static void applySteps(pb::Message &message, int64_t iteration) {
  if (message.GetDescriptor() == proto::Buffer::descriptor()) {
    auto &buffer = static_cast<proto::Buffer &>(message);
    int64_t offset = 0;
    if (__builtin_mul_overflow(buffer.step(), iteration, &offset) ||
        __builtin_add_overflow(offset, buffer.offset(), &offset))
      throw Error("a buffer's step is too large");
    buffer.set_offset(offset);
    buffer.clear_step();
    return;
  }
  const pb::Reflection &reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const pb::FieldDescriptor *field = message.GetDescriptor()->field(i);
    if (field->message_type() == nullptr)
      continue;
    if (field->is_repeated())
      for (int j = 0; j < reflection.FieldSize(message, field); ++j)
        applySteps(*reflection.MutableRepeatedMessage(&message, field, j), iteration);
    else if (reflection.HasField(message, field))
      applySteps(*reflection.MutableMessage(&message, field), iteration);
  }
}

/// Once the lists are one, a wait that points outside its own could meet another list's start.
static void checkWaits(const Instructions &list) {
  for (int i = 0; i < list.size(); ++i)
    if (int start = list[i].wait();
        list[i].has_wait() && (start < 0 || start >= i || !list[start].has_start()))
      throw Error("instruction " + std::to_string(i) + ": it waits for no running collective");
}

static void appendIterations(const proto::Repeat &repeat, int numMicroBatches, Instructions &list) {
  if (repeat.first() < 0 || repeat.count() < 0 || repeat.count() > numMicroBatches - repeat.first())
    throw Error("it reaches outside the " + std::to_string(numMicroBatches) + " micro-batches");
  if (std::ranges::any_of(repeat.body(), &proto::Instruction::has_repeat))
    throw Error("its body holds another Repeat");
  checkWaits(repeat.body());
  for (int iteration = 0; iteration < repeat.count(); ++iteration) {
    int base = list.size();
    for (const proto::Instruction &original : repeat.body()) {
      proto::Instruction &copy = *list.Add() = original;
      applySteps(copy, iteration);
      if (copy.has_start())
        copy.mutable_start()->set_micro_batch(repeat.first() + iteration);
      else if (copy.has_wait())
        copy.set_wait(base + copy.wait());
    }
  }
}

static void unroll(Instructions &instructions, int numMicroBatches) {
  checkWaits(instructions);
  Instructions unrolled;
  std::vector<int> newIndices;
  for (proto::Instruction &instruction : instructions) {
    newIndices.push_back(unrolled.size());
    if (instruction.has_repeat()) {
      withContext("the Repeat at instruction " + std::to_string(newIndices.size() - 1),
                  [&] { appendIterations(instruction.repeat(), numMicroBatches, unrolled); });
      continue;
    }
    if (instruction.has_wait())
      instruction.set_wait(newIndices[instruction.wait()]);
    unrolled.Add(std::move(instruction));
  }
  instructions.Swap(&unrolled);
}

double getUnrolledBytes(const proto::Executable &executable) {
  double bytes = 0;
  for (const proto::Program &program : executable.programs())
    for (const proto::Entry &entry : program.entries())
      for (const proto::Instruction &instruction : entry.instructions())
        if (const proto::Repeat &repeat = instruction.repeat(); repeat.count() > 0)
          bytes += static_cast<double>(repeat.SpaceUsedLong()) * repeat.count();
  return bytes;
}

void unrollRepeats(proto::Program &program, int numMicroBatches) {
  for (proto::Entry &entry : *program.mutable_entries())
    withContext("entry '" + entry.name() + "'",
                [&] { unroll(*entry.mutable_instructions(), numMicroBatches); });
}

} // namespace autopar
