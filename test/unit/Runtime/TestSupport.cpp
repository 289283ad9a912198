#include "TestSupport.h"

#include "autopar/Core/File.h"
#include "autopar/IO/Safetensors.h"
#include "autopar/Support/Host.h"

#include <cstring>

namespace autopar::test {

proto::KernelLibrary getTestKernels(int variant) {
  proto::KernelLibrary library;
  library.set_shared_object(readFile(variant == 1 ? KERNELS_1 : KERNELS_2));
  library.set_architecture(std::string(getHostArchitecture()));
  for (const char *symbol :
       {"identify", "increment", "copyMask", "findWorst", "pick", "descend", "call"})
    library.add_symbols(symbol);
  return library;
}

proto::Launch makeLaunch(TestKernel kernel, const std::vector<proto::Buffer> &arguments,
                         int64_t tasks) {
  proto::Launch launch;
  launch.set_kernel(kernel);
  launch.mutable_arguments()->Assign(arguments.begin(), arguments.end());
  launch.set_tasks(tasks);
  launch.set_elements(tasks);
  return launch;
}

static void addPickProgram(proto::Program &program, int rank, int numRanks) {
  auto getShare = [&](int64_t size) { return size / numRanks + (rank < size % numRanks ? 1 : 0); };
  program.add_ranks(rank);
  program.add_rank_tables()->add_values(getShare(4));
  program.set_state_bytes(256);
  program.set_scratch_bytes(256);
  proto::Buffer count = makeBuffer(proto::Buffer::RANK_TABLE, 0, 8);
  proto::Buffer weight = *program.add_state() = makeBuffer(proto::Buffer::STATE, 0, 20);
  *program.add_state() = makeBuffer(proto::Buffer::STATE, 64, 8 * getShare(3));
  *program.add_state() = makeBuffer(proto::Buffer::STATE, 128, 4);
  proto::Buffer steps = *program.add_state() = makeBuffer(proto::Buffer::STATE, 192, 4);
  proto::Buffer ids = *program.add_inputs() =
      makeBuffer(proto::Buffer::SCRATCH, 0, 8 * getShare(4));
  proto::Buffer lr = *program.add_inputs() = makeBuffer(proto::Buffer::SCRATCH, 64, 8);
  proto::Buffer worst = makeBuffer(proto::Buffer::SCRATCH, 128, 8);
  proto::Buffer sums = makeBuffer(proto::Buffer::SCRATCH, 192, 24);

  proto::Entry &check = *program.add_entries();
  check.set_name("check");
  *check.add_instructions()->mutable_launch() = makeLaunch(FindWorst, {count, ids, worst});
  proto::IndexCheck &bound = *check.add_checks();
  *bound.mutable_worst() = worst;
  bound.set_limit(5);
  bound.set_subject("input 'ids'");
  bound.set_location("model.py:3");

  proto::Entry &evaluate = *program.add_entries();
  evaluate.set_name("evaluate");
  *evaluate.add_instructions()->mutable_zero() = sums;
  *evaluate.add_instructions()->mutable_launch() = makeLaunch(Pick, {count, ids, weight, sums});
  if (numRanks > 1) {
    proto::Collective &reduce = *evaluate.add_instructions()->mutable_start();
    reduce.set_kind(proto::Collective::ALL_REDUCE);
    reduce.set_dtype(proto::F32);
    reduce.set_source_layout("[6] partial(dp)");
    reduce.set_target_layout("[6]");
    *reduce.mutable_source() = *reduce.mutable_target() = sums;
    evaluate.add_instructions()->set_wait(2);
  }
  proto::Output &loss = *evaluate.add_outputs();
  loss.set_name("loss");
  loss.set_dtype(proto::F32);
  *loss.mutable_buffer() = makeBuffer(proto::Buffer::SCRATCH, sums.offset(), 4);

  proto::Entry &train = *program.add_entries() = evaluate;
  train.set_name("train");
  *train.add_instructions()->mutable_launch() = makeLaunch(Descend, {lr, sums, weight}, 5);
  *train.add_instructions()->mutable_launch() = makeLaunch(Increment, {steps});
}

proto::Executable makePickModel(int numRanks) {
  auto describe = [](proto::Tensor *tensor, const char *name, proto::Tensor::Role role,
                     proto::DType dtype, const char *layout) {
    tensor->add_names(name);
    tensor->set_role(role);
    tensor->set_dtype(dtype);
    tensor->set_layout(layout);
  };
  proto::Executable model;
  model.set_mesh("dp=" + std::to_string(numRanks));
  model.mutable_report()->set_world_size(numRanks);
  describe(model.add_state(), "embed", proto::Tensor::PARAMETER, proto::F32, "[5]");
  model.mutable_state(0)->add_names("head");
  describe(model.add_state(), "table", proto::Tensor::BUFFER, proto::F32, "[2, 3:dp]");
  describe(model.add_state(), "offset", proto::Tensor::CONSTANT, proto::F32, "[]");
  describe(model.add_state(), "steps", proto::Tensor::COUNTER, proto::I32, "[]");
  describe(model.add_inputs(), "ids", proto::Tensor::BATCH, proto::I64, "[4:dp]");
  describe(model.add_inputs(), "lr", proto::Tensor::ARGUMENT, proto::F64, "[]");
  model.mutable_inputs(1)->set_default_value(0.5);
  *model.mutable_kernels() = getTestKernels();
  for (int rank = 0; rank < numRanks; ++rank)
    addPickProgram(*model.add_programs(), rank, numRanks);
  return model;
}

proto::Executable makeFollowedModel() {
  proto::Executable model = makePickModel(2);
  for (proto::Program &program : *model.mutable_programs()) {
    proto::Entry &again = *program.add_entries() = program.entries(1);
    again.set_name("again");
    again.mutable_outputs(0)->set_name("after");
    proto::Follower &follower = *program.mutable_entries(2)->add_followers();
    follower.set_entry("again");
    *follower.mutable_condition() = makeBuffer(proto::Buffer::SCRATCH, 0, 1);
  }
  return model;
}

void saveTensors(const std::string &path, const std::vector<NamedTensor> &tensors) {
  writeSafetensors(path, tensors, [&](size_t index, std::byte *target) {
    const DLTensor &tensor = tensors[index].tensor;
    std::copy_n(getData(tensor),
                Shard::full(getShape(tensor)).getNumElements() * tensor.dtype.bits / 8, target);
  });
}

TemporaryFolder::TemporaryFolder() : path(testing::TempDir() + "autopar-XXXXXX") {
  if (mkdtemp(path.data()) == nullptr)
    throw Error("cannot make " + path);
}

} // namespace autopar::test
