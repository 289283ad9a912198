#include "StateWrites.h"

#include <algorithm>
#include <map>

namespace autopar {

/// Each step copies at most this much, in case it is interrupted.
constexpr int64_t mostEarlyBytes = 1 << 20;

static std::vector<const proto::Buffer *> findWritten(const proto::Instruction &instruction) {
  switch (instruction.operation_case()) {
  case proto::Instruction::kLaunch: {
    const proto::Launch &launch = instruction.launch();
    std::vector<const proto::Buffer *> written;
    for (int i = std::max(launch.read_only_arguments(), 0); i < launch.arguments_size(); ++i)
      written.push_back(&launch.arguments(i));
    return written;
  }
  case proto::Instruction::kMatmul:
    return {&instruction.matmul().result().buffer()};
  case proto::Instruction::kLibrary: {
    std::vector<const proto::Buffer *> written;
    for (const proto::LibraryCall::Operand &output : instruction.library().outputs())
      written.push_back(&output.view().buffer());
    return written;
  }
  case proto::Instruction::kAttention: {
    const proto::Attention &op = instruction.attention();
    if (!op.has_output_gradient())
      return {&op.output().buffer(), &op.log_sum_exp()};
    return {&op.query_gradient().buffer(), &op.key_gradient().buffer(),
            &op.value_gradient().buffer(), &op.bias_gradient().buffer()};
  }
  case proto::Instruction::kCopy:
    return {&instruction.copy().target()};
  case proto::Instruction::kZero:
    return {&instruction.zero()};
  case proto::Instruction::kStart:
    return {&instruction.start().target()};
  case proto::Instruction::kWait:
  case proto::Instruction::kTap:
  // A loaded executable has none of the rest.
  case proto::Instruction::kFormat1TopK:
  case proto::Instruction::kFormat1Convolution:
  case proto::Instruction::kRepeat:
  case proto::Instruction::kCall:
  case proto::Instruction::OPERATION_NOT_SET:
    break;
  }
  return {};
}

StateWrites findStateWrites(const LoadedExecutable &executable, const proto::Program &program,
                            const proto::Entry &entry) {
  // By the offset of their ends.
  std::map<int64_t, const proto::Buffer *> undoable;
  for (int i = 0; i < program.state_size(); ++i)
    if (proto::Tensor::Role role = executable.getAllState()[i].role;
        role != proto::Tensor::PARAMETER && role != proto::Tensor::OPTIMIZER &&
        program.state(i).bytes() > 0)
      undoable[program.state(i).offset() + program.state(i).bytes()] = &program.state(i);

  StateWrites writes;
  for (int64_t bytes = 0; writes.commit < entry.instructions_size(); ++writes.commit) {
    for (const proto::Buffer *written : findWritten(entry.instructions(writes.commit))) {
      if (written->space() != proto::Buffer::STATE || written->bytes() == 0)
        continue;
      auto found = undoable.lower_bound(written->offset() + written->bytes());
      if (found == undoable.end() || found->second->offset() > written->offset())
        return writes;
      if (std::ranges::count(writes.early, found->second) > 0)
        continue;
      bytes += found->second->bytes();
      if (bytes > mostEarlyBytes)
        return writes;
      writes.early.push_back(found->second);
    }
  }
  return writes;
}

} // namespace autopar
