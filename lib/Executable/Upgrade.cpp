#include "Upgrade.h"

#include "Support/JsonText.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/FusedAttentionCall.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/Executable/Walk.h"
#include "autopar/Executable/Workspace.h"
#include "autopar/Support/Error.h"

#include <bit>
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

/// Format 1 let the runtime try cuDNN wherever the pattern, the types and the addresses suited it.
static void upgradeAttention(proto::Attention &op, proto::Program &program) {
  op.set_key_heads(op.heads());
  bool isCausal = op.format1_pattern() == proto::Attention::CAUSAL;
  if (!isCausal && op.format1_pattern() != proto::Attention::FULL)
    return;
  op.clear_format1_pattern();
  bool isFusible =
      !op.has_bias() && (op.dtype() == proto::BF16 || op.dtype() == proto::F16) && op.keys() > 1;
  proto::LibraryCall call;
  auto addHeads = [&](proto::LibraryCall::Operand &operand, const proto::View &view,
                      int64_t positions, int64_t width) {
    describeDense(operand, op.dtype(), {op.batch(), positions, op.heads(), width}, view.buffer());
    isFusible &= view.strides_size() == 4 && view.buffer().offset() % 16 == 0 && width % 8 == 0 &&
                 width <= 128;
    for (int dim = 0; isFusible && dim < 3; ++dim) {
      int64_t stride = view.strides(std::array{0, 2, 1}[dim]);
      isFusible &= operand.shape(dim) == 1 || (stride > 0 && stride % 8 == 0);
      operand.mutable_view()->set_strides(dim, stride);
    }
  };
  bool isGradient = op.has_output_gradient();
  auto &forward = isGradient ? *call.mutable_inputs() : *call.mutable_outputs();
  addHeads(*call.add_inputs(), op.query(), op.queries(), op.key_width());
  addHeads(*call.add_inputs(), op.key(), op.keys(), op.key_width());
  addHeads(*call.add_inputs(), op.value(), op.keys(), op.value_width());
  addHeads(*forward.Add(), op.output(), op.queries(), op.value_width());
  describeDense(*forward.Add(), proto::F32, {op.batch(), op.heads(), op.queries()},
                op.log_sum_exp());
  if (isGradient) {
    addHeads(*call.add_inputs(), op.output_gradient(), op.queries(), op.value_width());
    addHeads(*call.add_outputs(), op.query_gradient(), op.queries(), op.key_width());
    addHeads(*call.add_outputs(), op.key_gradient(), op.keys(), op.key_width());
    addHeads(*call.add_outputs(), op.value_gradient(), op.keys(), op.value_width());
  }
  if (!isFusible)
    return;
  call.set_routine(FusedAttentionCall::routine);
  for (int64_t parameter : std::array<int64_t, 6>{
           isCausal, 0, 0, 0, std::bit_cast<int64_t>(op.scale()), std::bit_cast<int64_t>(1.0)})
    call.add_parameters(parameter);
  *call.mutable_workspace() = makeBuffer(proto::Buffer::WORKSPACE, 0, program.workspace_bytes());
  *op.add_fused()->mutable_library() = std::move(call);
  program.set_fallback_workspace_bytes(program.workspace_bytes());
}

void upgradeFormat1(proto::Executable &executable) {
  if (!executable.format1_report().empty())
    withContext("its report", [&] { upgradeReport(executable); });
  upgradeState(executable);
  for (proto::Program &program : *executable.mutable_programs())
    for (proto::Entry &entry : *program.mutable_entries())
      forEachInstruction(entry, [&](proto::Instruction &instruction, int64_t) {
        if (instruction.has_attention())
          upgradeAttention(*instruction.mutable_attention(), program);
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
