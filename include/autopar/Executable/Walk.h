#ifndef AUTOPAR_EXECUTABLE_WALK_H
#define AUTOPAR_EXECUTABLE_WALK_H

#include "autopar/Support/FunctionRef.h"
#include "autopar/executable.pb.h"

namespace autopar {

/// Calls `visit(instruction, timesItRuns)` once for each instruction of the entry and of its tasks.
/// The body of a Repeat stands in for the Repeat, and a Call is left out, because the tasks come
/// last. An attention's own lists are not entered. The entry may be const.
template <typename Entry, typename Visit>
  requires std::is_same_v<const Entry, const proto::Entry>
void forEachInstruction(Entry &entry, Visit visit) {
  using Instruction =
      std::conditional_t<std::is_const_v<Entry>, const proto::Instruction, proto::Instruction>;
  auto show = [&](const proto::Instruction &instruction, int64_t times) {
    visit(const_cast<Instruction &>(instruction), times);
  };
  auto showBody = [&](const proto::Repeat &repeat) {
    for (const proto::Instruction &instruction : repeat.body())
      show(instruction, repeat.count());
  };
  for (const proto::Instruction &instruction : entry.instructions()) {
    if (instruction.has_repeat())
      showBody(instruction.repeat());
    else if (!instruction.has_call())
      show(instruction, 1);
  }
  for (const proto::Repeat &task : entry.tasks())
    showBody(task);
}

/// Visits each buffer that is set in the instruction, or in an instruction inside it.
void forEachBuffer(proto::Instruction &instruction, FunctionRef<void(proto::Buffer &)> visit);

} // namespace autopar

#endif // AUTOPAR_EXECUTABLE_WALK_H
