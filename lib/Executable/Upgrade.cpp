#include "Upgrade.h"

#include "Support/JsonText.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/Executable/Walk.h"
#include "autopar/Executable/Workspace.h"
#include "autopar/Support/Error.h"

#include <google/protobuf/util/json_util.h>

namespace autopar {

std::pair<proto::Tensor::Slot, std::string> inferSlot(const std::string &name,
                                                      proto::Tensor::Role role) {
  for (auto [suffix, slot] : slotWords)
    if (role == getRole(slot) && name.ends_with("." + std::string(suffix)))
      return {slot, name.substr(0, name.rfind('.'))};
  return {proto::Tensor::NO_SLOT, ""};
}

static void upgradeReport(proto::Executable &executable) {
  auto read = [](const nlohmann::json &json, google::protobuf::Message &message) {
    google::protobuf::util::JsonParseOptions options;
    options.ignore_unknown_fields = true;
    if (auto status = JsonStringToMessage(json.dump(), &message, options); !status.ok())
      throw Error(status.ToString());
  };
  nlohmann::json report = parseJson(executable.format1_report());
  read(report, *executable.mutable_report());
  if (report.contains("strategy"))
    read(report["strategy"], *executable.mutable_strategy());
  executable.clear_format1_report();
}

static void upgradeState(proto::Executable &executable) {
  std::map<std::string, int> indices;
  for (int index = 0; index < executable.state_size(); ++index)
    for (const std::string &name : executable.state(index).names())
      indices[name] = index;
  for (proto::Tensor &tensor : *executable.mutable_state()) {
    auto [slot, owner] = inferSlot(tensor.names().empty() ? "" : tensor.names(0), tensor.role());
    if (slot == proto::Tensor::NO_SLOT)
      continue;
    tensor.set_slot(slot);
    // The name starts with the owner's symbol, which is not always among the owner's names.
    tensor.set_owner(indices.contains(owner) ? indices[owner] : -1);
  }
}

static void describeDense(proto::LibraryCall::Operand &operand, proto::DType dtype,
                          const Shape &shape, const proto::Buffer &buffer) {
  operand.set_dtype(dtype);
  operand.mutable_shape()->Assign(shape.begin(), shape.end());
  proto::View &view = *operand.mutable_view();
  *view.mutable_buffer() = buffer;
  view.mutable_strides()->Resize(operand.shape_size(), 1);
  // Unsigned numbers may wrap, and validation refuses a shape that makes them.
  for (int dim = operand.shape_size() - 1; dim > 0; --dim)
    view.set_strides(dim - 1,
                     static_cast<int64_t>(uint64_t(view.strides(dim)) * uint64_t(shape[dim])));
}

static proto::LibraryCall upgradeTopK(const proto::Format1TopK &op) {
  proto::LibraryCall call;
  call.set_routine("top_k");
  describeDense(*call.add_inputs(), proto::F32, {op.rows(), op.length()}, op.input());
  describeDense(*call.add_outputs(), proto::I64, {op.rows(), op.k()}, op.positions());
  return call;
}

static proto::LibraryCall upgradeConvolution(const proto::Format1Convolution &op) {
  using Dimension = proto::Format1Convolution::Dimension;
  proto::LibraryCall call;
  call.set_routine("convolve");
  auto add = [&](int part, Shape shape, int64_t (Dimension::*size)() const, const Shape &last,
                 const proto::Buffer &buffer) {
    for (const Dimension &dim : op.dimensions())
      shape.push_back((dim.*size)());
    shape.insert(shape.end(), last.begin(), last.end());
    describeDense(part == op.result() ? *call.add_outputs() : *call.add_inputs(), op.dtype(), shape,
                  buffer);
  };
  add(0, {op.batch()}, &Dimension::input, {op.groups(), op.channels()}, op.input());
  add(1, {op.groups(), op.filters()}, &Dimension::window, {op.channels()}, op.weight());
  add(2, {op.batch()}, &Dimension::output, {op.groups(), op.filters()}, op.output());
  call.add_parameters(op.result());
  for (auto parameter : {&Dimension::stride, &Dimension::padding, &Dimension::dilation})
    for (const Dimension &dim : op.dimensions())
      call.add_parameters((dim.*parameter)());
  call.set_tf32(op.tf32());
  if (op.has_workspace())
    *call.mutable_workspace() = op.workspace();
  return call;
}

/// A CPU's matmuls and attention work in larger blocks than format 1 made room for. Sizes that no
/// valid instruction has are left to validation.
static void upgradeWorkspace(proto::Program &program) {
  auto areModest = [](std::initializer_list<int64_t> sizes) {
    return std::ranges::min(sizes) > 0 && std::ranges::max(sizes) <= 1 << 28;
  };
  for (const proto::Entry &entry : program.entries())
    forEachInstruction(entry, [&](const proto::Instruction &instruction, int64_t) {
      const proto::Matmul &matmul = instruction.matmul();
      const proto::Attention &op = instruction.attention();
      if ((areModest({matmul.m(), matmul.n(), matmul.k()}) && !matmul.has_mask()) ||
          areModest({op.heads(), op.queries(), op.keys(), op.key_width(), op.value_width()}))
        program.set_workspace_bytes(
            std::max(program.workspace_bytes(), workspaceBytes(instruction)));
    });
}

void upgradeFormat1(proto::Executable &executable) {
  if (!executable.format1_report().empty())
    withContext("its report", [&] { upgradeReport(executable); });
  upgradeState(executable);
  for (proto::Program &program : *executable.mutable_programs())
    for (proto::Entry &entry : *program.mutable_entries())
      forEachInstruction(entry, [](proto::Instruction &instruction, int64_t) {
        if (instruction.has_attention())
          instruction.mutable_attention()->set_key_heads(instruction.attention().heads());
        if (!instruction.has_format1_top_k() && !instruction.has_format1_convolution())
          return;
        proto::LibraryCall call = instruction.has_format1_top_k()
                                      ? upgradeTopK(instruction.format1_top_k())
                                      : upgradeConvolution(instruction.format1_convolution());
        *instruction.mutable_library() = std::move(call);
      });
  if (!isForGpu(executable))
    std::ranges::for_each(*executable.mutable_programs(), upgradeWorkspace);
}

} // namespace autopar
