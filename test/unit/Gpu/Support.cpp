#include "Support.h"

#include "../Transport/Job.h"
#include "autopar/Core/Executable.h"

#include <thread>

namespace autopar::test {

static constexpr DLDataType f32 = {kDLFloat, 32, 1};

int countGpus() {
  int count = 0;
  cuda::getDriver().cuDeviceGetCount(&count);
  return count;
}

std::vector<std::string> runJob(int numRanks, const std::function<void(int, WorldOptions)> &body) {
  std::vector<std::shared_ptr<Wire>> wires = createMemoryWires(numRanks);
  std::vector<std::string> errors(numRanks);
  std::vector<std::jthread> threads(numRanks);
  for (int rank = 0; rank < numRanks; ++rank)
    threads[rank] = std::jthread([&, rank] {
      try {
        body(rank, {.timeoutSeconds = 60, .wire = wires[rank]});
      } catch (const Error &error) {
        errors[rank] = error.what();
      }
    });
  threads.clear();
  return errors;
}

static void addEvaluation(proto::Program &program, int numRanks) {
  proto::Entry &entry = *program.add_entries();
  entry.set_name("evaluate");
  proto::Buffer y = makeBuffer(proto::Buffer::SCRATCH, 256, 8);
  proto::Matmul &matmul = *entry.add_instructions()->mutable_matmul();
  matmul.set_dtype(proto::F32);
  matmul.set_m(1);
  matmul.set_n(2);
  matmul.set_k(2);
  for (auto [view, buffer] :
       {std::pair{matmul.mutable_lhs(), program.inputs(0)},
        std::pair{matmul.mutable_rhs(), program.state(0)}, std::pair{matmul.mutable_result(), y}}) {
    *view->mutable_buffer() = buffer;
    view->add_strides(2);
    view->add_strides(1);
  }
  *matmul.mutable_workspace() = makeBuffer(proto::Buffer::WORKSPACE, 0, program.workspace_bytes());
  if (numRanks > 1) {
    proto::Instruction &start = *entry.add_instructions();
    start.set_location("model.py:7");
    proto::Collective &sum = *start.mutable_start();
    sum.set_kind(proto::Collective::ALL_REDUCE);
    sum.set_dtype(proto::F32);
    sum.set_source_layout("[2] partial(dp)");
    sum.set_target_layout("[2]");
    *sum.mutable_source() = *sum.mutable_target() = y;
    entry.add_instructions()->set_wait(1);
  }
  proto::Output &output = *entry.add_outputs();
  output.set_name("y");
  output.set_dtype(proto::F32);
  output.add_shape(2);
  *output.mutable_buffer() = y;
}

std::shared_ptr<const LoadedExecutable> makeMatmulModel(int numRanks, int64_t scratchBytes) {
  auto describe = [](proto::Tensor &tensor, const char *name, proto::Tensor::Role role,
                     const std::string &layout) {
    tensor.add_names(name);
    tensor.set_role(role);
    tensor.set_dtype(proto::F32);
    tensor.set_layout(layout);
  };
  proto::Executable model;
  model.set_mesh("dp=" + std::to_string(numRanks));
  model.mutable_kernels()->set_architecture("sm_80");
  describe(*model.add_state(), "w", proto::Tensor::PARAMETER, "[2, 2]");
  describe(*model.add_inputs(), "x", proto::Tensor::BATCH,
           "[" + std::to_string(numRanks) + (numRanks > 1 ? ":dp, 2]" : ", 2]"));
  for (int rank = 0; rank < numRanks; ++rank) {
    proto::Program &program = *model.add_programs();
    program.add_ranks(rank);
    program.set_state_bytes(256);
    program.set_scratch_bytes(scratchBytes);
    program.set_workspace_bytes(1024);
    *program.add_state() = makeBuffer(proto::Buffer::STATE, 0, 16);
    *program.add_inputs() = makeBuffer(proto::Buffer::SCRATCH, 0, 8);
    addEvaluation(program, numRanks);
  }
  return std::make_shared<LoadedExecutable>(model, "the matmul model");
}

MatmulTrainer::MatmulTrainer(int numRanks, const TrainerOptions &options) : numRanks(numRanks) {
  std::array<float, 4> w = {1, 2, 3, 4};
  Shape shape = {2, 2};
  std::vector<NamedTensor> weights = {{"w", makeTensor(w.data(), f32, shape)}};
  trainer.emplace(makeMatmulModel(numRanks), options, weights, UnknownWeights::Refuse);
}

std::vector<float> MatmulTrainer::evaluate(const DLTensor &x) {
  return evaluate(Batch(std::vector<NamedTensor>{{"x", x}}));
}

std::vector<float> MatmulTrainer::evaluate(const Batch &batch) {
  trainer.value().evaluate(batch, outputs);
  const auto *y = reinterpret_cast<const float *>(getData(outputs.getTensors()[0].tensor));
  return {y, y + 2};
}

std::vector<float> MatmulTrainer::makeRows(int number) const {
  std::vector<float> x;
  for (int row = 0; row < numRanks; ++row)
    x.insert(x.end(), {static_cast<float>(number), static_cast<float>(row)});
  return x;
}

void MatmulTrainer::fill(BatchBuffer &buffer, int number) const {
  std::vector<float> x = makeRows(number);
  Shape shape = {numRanks, 2};
  buffer.fill(std::vector<NamedTensor>{{"x", makeTensor(x.data(), f32, shape)}});
}

std::vector<float> MatmulTrainer::evaluate(int number) {
  std::vector<float> x = makeRows(number);
  Shape shape = {numRanks, 2};
  return evaluate(makeTensor(x.data(), f32, shape));
}

std::vector<float> MatmulTrainer::predict(int number) const {
  auto first = static_cast<float>(number * numRanks);
  float second = static_cast<float>(numRanks * (numRanks - 1)) / 2;
  return {first + 3 * second, 2 * first + 4 * second};
}

} // namespace autopar::test
