#include "Instructions.h"
#include "autopar/Support/Error.h"

namespace autopar {
namespace {

using namespace validation;

/// Whether a caller asks for the entry by name, as opposed to its following another.
bool isCalled(std::string_view name) {
  return name == "check" || name == "train" || name == "evaluate" || name == "round";
}

class ProgramValidator : BufferValidator {
public:
  ProgramValidator(const proto::Program &program, int numKernels, bool isForGpu)
      : BufferValidator(program, isForGpu), numKernels(numKernels) {}

  void run() const {
    for (int64_t bytes : {program.state_bytes(), program.scratch_bytes(), program.workspace_bytes(),
                          program.staging_bytes(), program.fallback_workspace_bytes()})
      require(bytes >= 0 && bytes <= sizeLimit, "a memory's size", "is negative or too large");
    requireGpu(program.staging_bytes() != 0 && !program.uses_cpu_kernels(), "staging memory");
    require(program.rank_tables().empty() || program.rank_tables_size() == program.ranks_size(),
            "the rank tables", "do not have one row for each rank");
    for (const proto::RankTable &row : program.rank_tables())
      require(row.values_size() == program.rank_tables(0).values_size(), "the rank tables' rows",
              "differ in length");
    for (const proto::Buffer &buffer : program.state()) {
      checkBuffer(buffer, Access::Write, "a state tensor");
      require(buffer.space() == proto::Buffer::STATE || buffer.bytes() == 0, "a state tensor",
              "is not in the state's memory");
    }
    for (const proto::Buffer &buffer : program.inputs()) {
      checkBuffer(buffer, Access::Write, "an input");
      checkLasting(buffer, "an input");
    }
    std::set<std::string_view> followers;
    for (const proto::Entry &entry : program.entries()) {
      require(findEntry(program, entry.name()) == &entry, "two entries", "have the same name");
      withContext("entry '" + entry.name() + "'", [&] {
        require(followers.erase(entry.name()) == 1 || isCalled(entry.name()), "its name",
                "is unknown, and it follows no earlier entry");
        checkEntry(entry);
      });
      for (const proto::Follower &follower : entry.followers())
        followers.insert(follower.entry());
    }
    if (!followers.empty())
      throw Error("follower '" + std::string(*followers.begin()) + "' is no later entry");
  }

private:
  void checkEntry(const proto::Entry &entry) const {
    bool mayCommunicate = entry.name() != "check";
    std::set<int> pending;
    for (int i = 0; i < entry.instructions_size(); ++i) {
      const proto::Instruction &instruction = entry.instructions(i);
      std::string place = instruction.location().empty() ? "" : " (" + instruction.location() + ")";
      withContext("instruction " + std::to_string(i) + place, [&] {
        require(mayCommunicate || !instruction.has_start(), "this entry", "may not communicate");
        checkInstruction(*this, numKernels, instruction, i, pending);
      });
    }
    require(pending.empty(), "a collective", "is never waited for");
    for (const proto::Output &output : entry.outputs()) {
      std::string name = "output '" + output.name() + "'";
      require(proto::DType_IsValid(output.dtype()) && output.dtype() != proto::DTYPE_UNSPECIFIED,
              name, "has an invalid dtype");
      checkArray(output.buffer(),
                 countElements(Shape(output.shape().begin(), output.shape().end()), name),
                 getByteWidth(output.dtype()), Access::Read, name);
      checkLasting(output.buffer(), name);
    }
    for (const proto::IndexCheck &check : entry.checks()) {
      checkArray(check.worst(), 1, sizeof(int64_t), Access::Read, "an index check");
      checkLasting(check.worst(), "an index check");
    }
    require(mayCommunicate || entry.followers().empty(), "this entry", "may not have followers");
    for (const proto::Follower &follower : entry.followers()) {
      require(!isCalled(follower.entry()), "entry '" + follower.entry() + "'", "may not follow");
      checkArray(follower.condition(), 1, 1, Access::Read, "a follower's condition");
      checkLasting(follower.condition(), "a follower's condition");
    }
  }

  int numKernels;
};

} // namespace

void validateProgram(const proto::Program &program, int numKernels, bool isForGpu) {
  ProgramValidator(program, numKernels, isForGpu).run();
}

} // namespace autopar
