#include "autopar/Executable/LoadedExecutable.h"

#include "Unroll.h"
#include "autopar/Core/Executable.h"
#include "autopar/Sharding/Shard.h"
#include "autopar/Support/Error.h"

#include <cmath>
#include <set>

namespace autopar {
namespace {

using Tensors = google::protobuf::RepeatedPtrField<proto::Tensor>;
using Buffers = google::protobuf::RepeatedPtrField<proto::Buffer>;

TensorSpec readTensor(const proto::Tensor &tensor, const Mesh &mesh, bool isInput) {
  proto::Tensor::Role role = tensor.role();
  bool hasInputRole = role == proto::Tensor::BATCH || role == proto::Tensor::ARGUMENT;
  if (!proto::Tensor::Role_IsValid(role) || role == proto::Tensor::ROLE_UNSPECIFIED ||
      hasInputRole != isInput)
    throw Error("its role is invalid");
  if (!proto::DType_IsValid(tensor.dtype()) || tensor.dtype() == proto::DTYPE_UNSPECIFIED)
    throw Error("its dtype is invalid");
  Layout layout = Layout::parse(tensor.layout(), mesh);
  if (!layout.partial.empty())
    throw Error("its layout is partial");
  Shape shape = layout.getShape();
  int64_t bytes = getByteWidth(tensor.dtype());
  for (int64_t size : shape)
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes))
      throw Error("it is too large");
  if (role == proto::Tensor::ARGUMENT && (tensor.dtype() != proto::F64 || !shape.empty()))
    throw Error("an argument must be an f64 scalar");
  bool hasSlot = tensor.slot() != proto::Tensor::NO_SLOT;
  if (hasSlot && (!proto::Tensor::Slot_IsValid(tensor.slot()) || role != getRole(tensor.slot())))
    throw Error("its slot is invalid, or does not fit its role");
  return {{tensor.names().begin(), tensor.names().end()},
          role,
          tensor.dtype(),
          std::move(layout),
          std::move(shape),
          tensor.default_value(),
          tensor.slot(),
          hasSlot ? tensor.owner() : -1};
}

std::vector<TensorSpec> readTensors(const Tensors &tensors, const Mesh &mesh, bool isInput) {
  std::vector<TensorSpec> specs;
  std::set<std::string_view> seen;
  for (const proto::Tensor &tensor : tensors) {
    if (tensor.names().empty())
      throw Error("a tensor has no name");
    for (const std::string &name : tensor.names())
      if (!seen.insert(name).second)
        throw Error("two tensors are named '" + name + "'");
    withContext("tensor '" + tensor.names(0) + "'",
                [&] { specs.push_back(readTensor(tensor, mesh, isInput)); });
  }
  return specs;
}

bool isRounded(const TensorSpec &spec) { return spec.slot == proto::Tensor::ROUNDED; }

void checkOwner(const TensorSpec &spec, std::span<const TensorSpec> state) {
  if (spec.owner == -1 && !spec.isCopy() && !isRounded(spec))
    return;
  if (spec.owner < 0 || spec.owner >= std::ssize(state) || !state[spec.owner].isWeight())
    throw Error("the owner of '" + spec.getName() + "' is no weight or buffer");
  const TensorSpec &owner = state[spec.owner];
  bool isWidened =
      spec.dtype == proto::F32 && (owner.dtype == proto::F16 || owner.dtype == proto::BF16);
  if (spec.isCopy() && (spec.shape != owner.shape || (spec.dtype != owner.dtype && !isWidened)))
    throw Error("'" + spec.getName() + "' cannot hold a copy of '" + owner.getName() + "'");
}

/// Checks the keys that the runtime computes with.
void checkStrategy(const proto::Strategy &strategy) {
  if (int64_t steps = strategy.gradient_merge().k_steps(); steps < 0 || steps > INT32_MAX)
    throw Error("its strategy's gradient_merge.k_steps is negative or too large");
  if (!std::isfinite(strategy.amp().init_loss_scaling()))
    throw Error("its strategy's amp.init_loss_scaling is not finite");
}

void checkShardSizes(std::span<const TensorSpec> specs, const Buffers &buffers, const Mesh &mesh,
                     int rank) {
  if (std::ssize(specs) != buffers.size())
    throw Error("its program has " + std::to_string(buffers.size()) + " buffers for " +
                std::to_string(specs.size()) + " tensors");
  for (int i = 0; i < buffers.size(); ++i) {
    const TensorSpec &spec = specs[i];
    int64_t bytes = getShard(spec.layout, mesh, rank).getNumElements() * getByteWidth(spec.dtype);
    if (buffers[i].bytes() != bytes)
      throw Error("the shard of '" + spec.getName() + "' has " + std::to_string(bytes) +
                  " bytes, but its buffer has " + std::to_string(buffers[i].bytes()));
  }
}

void checkKernels(const proto::Executable &executable, const proto::Program &program) {
  const proto::KernelLibrary &kernels = getKernels(executable, program);
  if (!isForGpu(executable, program)) {
    if (!kernels.ptx().empty())
      throw Error("it is for CPUs, but holds PTX");
  } else if (!kernels.shared_object().empty() || !kernels.cpu_features().empty()) {
    throw Error("it is for GPUs, but holds a CPU's code or features");
  } else if (kernels.ptx().empty() && !kernels.symbols().empty()) {
    throw Error("it has kernels, but no PTX");
  }
}

void checkTargets(const proto::Executable &executable) {
  const auto &programs = executable.programs();
  auto onCpus = std::ranges::count_if(programs, &proto::Program::uses_cpu_kernels);
  if (isMixed(executable) ? onCpus == 0 || onCpus == programs.size() : onCpus > 0)
    throw Error("its programs and its kernels disagree on whether it is for both CPUs and GPUs");
  for (const proto::Program &program : programs)
    checkKernels(executable, program);
}

} // namespace

const proto::Entry *findEntry(const proto::Program &program, std::string_view name) {
  for (const proto::Entry &entry : program.entries())
    if (entry.name() == name)
      return &entry;
  return nullptr;
}

LoadedExecutable::LoadedExecutable(proto::Executable executable, std::string_view origin)
    : message(std::move(executable)) {
  if (getUnrolledBytes(message) > maxUnrolledBytes)
    throw Error(std::string(origin) + ": the instructions of its " +
                std::to_string(getNumMicroBatches()) +
                " micro-batches would take more than 2 GiB; compile it with fewer");
  withContext(std::string(origin) + ": malformed executable", [&] {
    mesh = Mesh::parse(message.mesh());
    // Refuses a count out of range, and a mesh that has a time axis of its own.
    mesh.withTime(message.micro_batches() == 0 ? 1 : message.micro_batches());
    placeRanks();
    checkTargets(message);
    checkStrategy(message.strategy());
    state = readTensors(message.state(), mesh, /*isInput=*/false);
    for (const TensorSpec &spec : state)
      checkOwner(spec, state);
    numOwnState = std::ranges::find_if(state, isRounded) - state.begin();
    if (!std::ranges::all_of(getAllState().subspan(numOwnState), isRounded))
      throw Error("the weights' 16-bit copies are not the last of its state");
    inputs = readTensors(message.inputs(), mesh, /*isInput=*/true);
    for (int i = 0; i < message.programs_size(); ++i)
      withContext("program " + std::to_string(i), [&] {
        proto::Program &program = *message.mutable_programs(i);
        unroll(program, getNumMicroBatches());
        validateProgram(program, getKernels(message, program).symbols_size(),
                        isForGpu(message, program));
      });
    for (int rank = 0; rank < mesh.getNumRanks(); ++rank)
      withContext("rank " + std::to_string(rank), [&] { checkShards(rank); });
    for (int rank = 1; rank < mesh.getNumRanks(); ++rank)
      checkEntries(rank);
    if (numOwnState < state.size() && findEntry(getProgram(0), "round") == nullptr)
      throw Error("it has 16-bit copies of weights, but no entry 'round'");
    for (const proto::Entry &entry : getProgram(0).entries())
      if (entry.name() != "check")
        withContext("entry '" + entry.name() + "'", [&] { checkCollectives(entry.name()); });
  });
}

bool LoadedExecutable::isOnGpu(int rank) const { return isForGpu(message, getProgram(rank)); }

void LoadedExecutable::placeRanks() {
  int64_t count = 0;
  for (const proto::Program &program : message.programs())
    count += program.ranks_size();
  if (count != mesh.getNumRanks())
    throw Error("its mesh has " + std::to_string(mesh.getNumRanks()) +
                " ranks, but its programs have " + std::to_string(count));
  places.resize(count);
  for (const proto::Program &program : message.programs()) {
    for (int i = 0; i < program.ranks_size(); ++i) {
      int rank = program.ranks(i);
      if (rank < 0 || rank >= count || places[rank].program != nullptr)
        throw Error("rank " + std::to_string(rank) + " is outside the mesh or has two programs");
      places[rank].program = &program;
      if (i < program.rank_tables_size()) {
        const auto &values = program.rank_tables(i).values();
        places[rank].table = {values.data(), static_cast<size_t>(values.size())};
      }
    }
  }
}

void LoadedExecutable::checkShards(int rank) const {
  checkShardSizes(state, getProgram(rank).state(), mesh, rank);
  checkShardSizes(inputs, getProgram(rank).inputs(), mesh, rank);
}

/// Rank 0 decides what runs next, so all must have its entries and followers. Only "check" may be
/// absent, from a rank that has nothing to check.
void LoadedExecutable::checkEntries(int rank) const {
  std::string ranks = "ranks 0 and " + std::to_string(rank);
  for (auto [one, other] : {std::pair(0, rank), std::pair(rank, 0)}) {
    for (const proto::Entry &entry : getProgram(one).entries()) {
      if (entry.name() == "check")
        continue;
      const proto::Entry *twin = findEntry(getProgram(other), entry.name());
      if (twin == nullptr)
        throw Error("entry '" + entry.name() + "': only one of " + ranks + " has it");
      if (!std::ranges::equal(entry.followers(), twin->followers(), {}, &proto::Follower::entry,
                              &proto::Follower::entry))
        throw Error("entry '" + entry.name() + "': " + ranks + " disagree about its followers");
    }
  }
}

} // namespace autopar
