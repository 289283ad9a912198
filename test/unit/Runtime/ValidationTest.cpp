#include "TestSupport.h"
#include "autopar/Executable/LoadedExecutable.h"

namespace autopar::test {
namespace {

/// Each test damages the second rank's program, or the tensors, of a valid executable.
class ValidationTest : public testing::Test {
protected:
  void expectRefusal(const std::string &expectedError) {
    EXPECT_REFUSAL(LoadedExecutable(model, "a.apx"), "a.apx: malformed executable: ");
    EXPECT_REFUSAL(LoadedExecutable(model, "a.apx"), expectedError);
    model = makePickModel(2);
    ASSERT_NO_THROW(LoadedExecutable(model, "a.apx"));
  }

  proto::Program &getProgram() { return *model.mutable_programs(1); }
  proto::Entry &getTrain() { return *getProgram().mutable_entries(2); }
  proto::Instruction &getInstruction(int index) { return *getTrain().mutable_instructions(index); }

  /// Squares a 2 x 2 matrix.
  proto::Matmul &addMatmul() {
    proto::Matmul &matmul = *getTrain().add_instructions()->mutable_matmul();
    matmul.set_dtype(proto::F32);
    matmul.set_m(2);
    matmul.set_n(2);
    matmul.set_k(2);
    proto::View &lhs = *matmul.mutable_lhs();
    *lhs.mutable_buffer() = makeBuffer(proto::Buffer::SCRATCH, 0, 16);
    lhs.add_strides(2);
    lhs.add_strides(1);
    *matmul.mutable_rhs() = *matmul.mutable_result() = lhs;
    matmul.mutable_result()->mutable_buffer()->set_offset(64);
    return matmul;
  }

  proto::Executable model = makePickModel(2);
};

TEST_F(ValidationTest, CoversEachRankOnce) {
  getProgram().set_ranks(0, 0);
  expectRefusal("rank 0 is outside the mesh or has two programs");
  getProgram().set_ranks(0, -1);
  expectRefusal("rank -1");
  model.mutable_programs()->RemoveLast();
  expectRefusal("its mesh has 2 ranks, but its programs have 1");
}

TEST_F(ValidationTest, ChecksTensors) {
  model.mutable_state(1)->set_layout("[2, 5:dp]");
  expectRefusal("the shard of 'table' has 24 bytes, but its buffer has 16");
  model.mutable_state(1)->set_layout("[2, 3] partial(dp)");
  expectRefusal("partial");
  model.mutable_state(1)->set_dtype(static_cast<proto::DType>(99));
  expectRefusal("tensor 'table': its dtype is invalid");
  model.mutable_state(1)->set_role(proto::Tensor::BATCH);
  expectRefusal("its role is invalid");
  model.mutable_state(1)->add_names("head");
  expectRefusal("two tensors are named 'head'");
  model.mutable_inputs(0)->clear_names();
  expectRefusal("no name");
  getProgram().mutable_inputs()->RemoveLast();
  expectRefusal("1 buffers for 2 tensors");
}

TEST_F(ValidationTest, KeepsBuffersInsideTheirMemories) {
  constexpr int64_t largest = std::numeric_limits<int64_t>::max();
  for (auto [offset, bytes] :
       {std::pair<int64_t, int64_t>{250, 7}, {-1, 1}, {8, -1}, {largest, largest}}) {
    *getInstruction(0).mutable_zero() = makeBuffer(proto::Buffer::SCRATCH, offset, bytes);
    expectRefusal("program 1: entry 'train': instruction 0: the target lies outside its memory");
  }
  *getInstruction(0).mutable_zero() = makeBuffer(proto::Buffer::RANK_TABLE, 0, 8);
  expectRefusal("read-only");
  getInstruction(0).mutable_zero()->set_space(static_cast<proto::Buffer::Space>(9));
  expectRefusal("unknown memory");
  getProgram().clear_rank_tables();
  expectRefusal("an argument lies outside");
  getTrain().mutable_outputs(0)->add_shape(2);
  expectRefusal("output 'loss' reaches beyond its buffer");
  getProgram().mutable_entries(0)->mutable_checks(0)->mutable_worst()->set_bytes(4);
  expectRefusal("an index check reaches beyond its buffer");
}

TEST_F(ValidationTest, ChecksIndices) {
  getInstruction(1).mutable_launch()->set_kernel(Call + 1);
  expectRefusal("the kernel does not exist");
  getInstruction(3).set_wait(1);
  expectRefusal("waits for no running collective");
  getInstruction(3) = getInstruction(0);
  expectRefusal("never waited for");
  getTrain().add_instructions();
  expectRefusal("its operation is missing");
}

TEST_F(ValidationTest, ChecksLibraryOperations) {
  addMatmul().set_k(3);
  expectRefusal("the left operand reaches beyond its buffer");
  addMatmul().set_m(0);
  expectRefusal("is empty");
  addMatmul().mutable_rhs()->set_strides(0, std::numeric_limits<int64_t>::max());
  expectRefusal("too large");
  addMatmul().mutable_rhs()->set_strides(0, 1);
  expectRefusal("neither row-major nor column-major");
  addMatmul().add_batch(1);
  expectRefusal("wrong number of strides");
  addMatmul().mutable_result()->mutable_buffer()->set_offset(65);
  expectRefusal("misaligned");
  addMatmul().set_dtype(proto::BF16);
  expectRefusal("the workspace is too small");
  addMatmul().set_dtype(proto::I32);
  expectRefusal("not floating-point");
  getTrain().add_instructions()->mutable_attention()->set_dtype(proto::F32);
  expectRefusal("the query is empty");
}

TEST_F(ValidationTest, ChecksSlotsAndTheStrategy) {
  auto setSlot = [&](proto::Tensor::Role role, int slot, int owner) {
    model.mutable_state(3)->set_role(role);
    model.mutable_state(3)->set_slot(static_cast<proto::Tensor::Slot>(slot));
    model.mutable_state(3)->set_owner(owner);
  };
  setSlot(proto::Tensor::OPTIMIZER, 99, 0);
  expectRefusal("its slot is invalid");
  setSlot(proto::Tensor::COUNTER, proto::Tensor::MOMENTUM, 0);
  expectRefusal("does not fit its role");
  for (int owner : {-2, -1, 3, 4}) {
    setSlot(proto::Tensor::OPTIMIZER, proto::Tensor::MASTER, owner);
    expectRefusal("the owner of 'steps' is no weight or buffer");
  }
  setSlot(proto::Tensor::OPTIMIZER, proto::Tensor::MASTER, 2);
  expectRefusal("'steps' cannot hold a copy of 'offset'");
  model.mutable_strategy()->mutable_gradient_merge()->set_k_steps(-1);
  expectRefusal("k_steps is negative");
  model.mutable_strategy()->mutable_amp()->set_init_loss_scaling(
      std::numeric_limits<double>::infinity());
  expectRefusal("init_loss_scaling is not finite");
  getTrain().add_instructions()->mutable_format1_top_k();
  expectRefusal("its operation is missing or unknown");
}

TEST_F(ValidationTest, RefusesRanksThatWouldWaitForever) {
  getTrain().mutable_instructions()->DeleteSubrange(2, 2);
  expectRefusal("the ranks disagree about the collectives");
  getInstruction(2).mutable_start()->set_dtype(proto::I32);
  expectRefusal("disagree");
  getProgram().mutable_entries()->RemoveLast();
  expectRefusal("entry 'train': only one of ranks 0 and 1 has it");
  *getProgram().mutable_entries(0)->add_instructions() = getInstruction(2);
  expectRefusal("may not communicate");
}

} // namespace
} // namespace autopar::test
