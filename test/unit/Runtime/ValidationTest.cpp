#include "TestSupport.h"
#include "autopar/Executable/LoadedExecutable.h"

namespace autopar::test {
namespace {

/// Each test damages the second rank's program, or the tensors, of a valid executable.
class ValidationTest : public testing::Test {
protected:
  void expectRefusal(const std::string &complaint) {
    EXPECT_REFUSAL(LoadedExecutable(model, "a.apx"), "a.apx: malformed executable: ");
    EXPECT_REFUSAL(LoadedExecutable(model, "a.apx"), complaint);
    model = makePickModel(2);
    ASSERT_NO_THROW(LoadedExecutable(model, "a.apx"));
  }

  proto::Program &getProgram() { return *model.mutable_programs(1); }
  proto::Entry &getTrain() { return *getProgram().mutable_entries(2); }
  proto::Instruction &getInstruction(int index) { return *getTrain().mutable_instructions(index); }

  /// Squares a 2 x 2 matrix.
  proto::Product &addProduct() {
    proto::Product &product = *getTrain().add_instructions()->mutable_product();
    product.set_dtype(proto::F32);
    product.set_m(2);
    product.set_n(2);
    product.set_k(2);
    proto::View &lhs = *product.mutable_lhs();
    *lhs.mutable_buffer() = makeBuffer(proto::Buffer::SCRATCH, 0, 16);
    lhs.add_strides(2);
    lhs.add_strides(1);
    *product.mutable_rhs() = *product.mutable_result() = lhs;
    product.mutable_result()->mutable_buffer()->set_offset(64);
    return product;
  }

  /// Slides a window of 2 over 4 elements.
  proto::Convolution &addConvolution() {
    proto::Convolution &op = *getTrain().add_instructions()->mutable_convolution();
    op.set_dtype(proto::F32);
    op.set_result(proto::Convolution::OUTPUT);
    op.set_batch(1);
    op.set_groups(1);
    op.set_channels(1);
    op.set_filters(1);
    proto::Convolution::Dimension &dim = *op.add_dimensions();
    dim.set_input(4);
    dim.set_window(2);
    dim.set_output(3);
    dim.set_stride(1);
    dim.set_dilation(1);
    *op.mutable_input() = makeBuffer(proto::Buffer::SCRATCH, 0, 16);
    *op.mutable_weight() = makeBuffer(proto::Buffer::SCRATCH, 64, 8);
    *op.mutable_output() = makeBuffer(proto::Buffer::SCRATCH, 128, 12);
    return op;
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
  addProduct().set_k(3);
  expectRefusal("the left operand reaches beyond its buffer");
  addProduct().set_m(0);
  expectRefusal("is empty");
  addProduct().mutable_rhs()->set_strides(0, std::numeric_limits<int64_t>::max());
  expectRefusal("too large");
  addProduct().mutable_rhs()->set_strides(0, 1);
  expectRefusal("neither row-major nor column-major");
  addProduct().add_batch(1);
  expectRefusal("wrong number of strides");
  addProduct().mutable_result()->mutable_buffer()->set_offset(65);
  expectRefusal("misaligned");
  addProduct().set_dtype(proto::BF16);
  expectRefusal("the workspace is too small");
  addProduct().set_dtype(proto::I32);
  expectRefusal("not floating-point");
  getTrain().add_instructions()->mutable_attention()->set_dtype(proto::F32);
  expectRefusal("the query is empty");
}

TEST_F(ValidationTest, ChecksConvolutions) {
  addConvolution().set_filters(2);
  expectRefusal("the weight reaches beyond its buffer");
  addConvolution().set_batch(0);
  expectRefusal("the input is empty");
  addConvolution().mutable_dimensions(0)->set_padding(1);
  expectRefusal("has not as many windows as fit");
  addConvolution().mutable_dimensions(0)->set_stride(0);
  expectRefusal("too small or too large");
  addConvolution().clear_dimensions();
  expectRefusal("one to three dimensions");
  addConvolution().set_dtype(proto::BF16);
  expectRefusal("a convolution of f16 or bf16");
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
