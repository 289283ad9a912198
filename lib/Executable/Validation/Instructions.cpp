#include "Instructions.h"

#include "autopar/Executable/FusedAttentionCall.h"
#include "autopar/Executable/Workspace.h"
#include "autopar/Support/Error.h"

namespace autopar::validation {
namespace {

int64_t getFloatWidth(proto::DType dtype) {
  require(dtype == proto::F32 || dtype == proto::F64 || dtype == proto::F16 || dtype == proto::BF16,
          "the dtype", "is not floating-point");
  return getByteWidth(dtype);
}

class InstructionValidator : BufferValidator {
public:
  InstructionValidator(const BufferValidator &buffers, int numKernels)
      : BufferValidator(buffers), numKernels(numKernels) {}

  void checkLaunch(const proto::Launch &launch) const {
    require(launch.kernel() >= 0 && launch.kernel() < numKernels, "the kernel", "does not exist");
    require(launch.tasks() >= 0 && launch.tasks() <= sizeLimit, "the number of tasks",
            "is negative or too large");
    requireGpu(launch.threads() != 0, "a number of threads");
    requireGpu(launch.packs_arguments(), "an array of arguments");
    if (isForGpu) {
      require(launch.tasks() <= INT32_MAX, "the number of tasks", "exceeds a grid's blocks");
      require(launch.threads() > 0 && launch.threads() <= 1024, "the number of threads",
              "is not between 1 and 1024");
    }
    for (const proto::Buffer &argument : launch.arguments())
      checkBuffer(argument, Access::Read, "an argument");
  }

  void checkEpilogue(const proto::Matmul &matmul, int64_t width) const {
    const proto::Epilogue &epilogue = matmul.epilogue();
    requireGpu(true, "a matmul's epilogue");
    const auto &strides = matmul.result().strides();
    require(proto::Epilogue::Kind_IsValid(epilogue.kind()) && matmul.batch().empty() &&
                (strides[1] == 1 ? strides[0] == matmul.n()
                                 : strides[0] == 1 && strides[1] == matmul.m()),
            "a matmul with an epilogue", "has a batch, an unknown kind, or a result with gaps");
    int64_t elements = epilogue.kind() == proto::Epilogue::LHS_SUMS   ? matmul.m()
                       : epilogue.kind() == proto::Epilogue::RHS_SUMS ? matmul.n()
                                                                      : matmul.m() * matmul.n();
    if (epilogue.kind() != proto::Epilogue::GELU || epilogue.tensor().bytes() != 0)
      checkArray(epilogue.tensor(), elements, width,
                 epilogue.kind() == proto::Epilogue::GELU_GRADIENT ? Access::Read : Access::Write,
                 "the epilogue's tensor");
    require(epilogue.kind() == proto::Epilogue::GELU || !matmul.has_bias(), "the epilogue",
            "takes no bias");
    require(!epilogue.fallback().empty(), "the epilogue", "has no fallback");
    for (const proto::Launch &launch : epilogue.fallback())
      checkLaunch(launch);
  }

  void checkMatmul(const proto::Matmul &matmul) const {
    int64_t width = getFloatWidth(matmul.dtype());
    requireCpu(matmul.has_mask(), "a matmul's mask");
    requireGpu(matmul.has_bias(), "a matmul's bias");
    requireGpu(matmul.tf32(), "TF32");
    requireGpu(matmul.has_workspace(), "a matmul's workspace");
    require(!matmul.widens() || width == 2, "a widening matmul", "is not of f16 or bf16");
    require(!matmul.tf32() || matmul.dtype() == proto::F32, "a TF32 matmul", "is not of f32");
    int64_t resultWidth = matmul.widens() ? 4 : width;
    auto check = [&](const proto::View &view, int64_t rows, int64_t columns, Access access,
                     std::string_view name) {
      Shape shape(matmul.batch().begin(), matmul.batch().end());
      shape.insert(shape.end(), {rows, columns});
      checkView(view, shape, access == Access::Write ? resultWidth : width, access, name);
      int64_t rowStride = view.strides(matmul.batch_size());
      int64_t columnStride = view.strides(matmul.batch_size() + 1);
      require(((columnStride == 1 || columns == 1) && (rowStride >= columns || rows == 1)) ||
                  ((rowStride == 1 || rows == 1) && (columnStride >= rows || columns == 1)),
              name, "is neither row-major nor column-major");
    };
    check(matmul.lhs(), matmul.m(), matmul.k(), Access::Read, "the left operand");
    check(matmul.rhs(), matmul.k(), matmul.n(), Access::Read, "the right operand");
    check(matmul.result(), matmul.m(), matmul.n(), Access::Write, "the result");
    for (int dim = 0; dim < matmul.batch_size(); ++dim)
      require(matmul.batch(dim) == 1 || matmul.result().strides(dim) != 0, "the result",
              "is broadcast");
    if (matmul.has_bias()) {
      checkArray(matmul.bias(), matmul.n(), resultWidth, Access::Read, "the bias");
      require(matmul.batch().empty() && (matmul.result().strides(1) == 1 || matmul.n() == 1),
              "a matmul with a bias", "has a batch, or a result that is not row-major");
      require(!matmul.accumulates(), "a matmul with a bias", "accumulates");
    }
    if (matmul.has_mask()) {
      require(matmul.batch().empty() && proto::Matmul::Side_IsValid(matmul.masked_side()),
              "a matmul with a mask", "has a batch, or an unknown side");
      checkArray(matmul.mask(),
                 std::array{matmul.m(), matmul.n(), matmul.k()}[matmul.masked_side()], 1,
                 Access::Read, "the mask");
    }
    if (matmul.has_epilogue())
      checkEpilogue(matmul, resultWidth);
    checkBuffer(matmul.workspace(), Access::Write, "the matmul's workspace");
    require(matmul.workspace().offset() % 256 == 0, "the matmul's workspace", "is misaligned");
  }

  void checkOperand(const proto::LibraryCall::Operand &operand, Access access,
                    const std::string &name) const {
    require(proto::DType_IsValid(operand.dtype()) && operand.dtype() != proto::DTYPE_UNSPECIFIED,
            name, "has an invalid dtype");
    Shape shape(operand.shape().begin(), operand.shape().end());
    const proto::View &view = operand.view();
    require(view.strides_size() == std::ssize(shape), name, "has the wrong number of strides");
    if (countElements(shape, name) == 0)
      return checkBuffer(view.buffer(), access, name);
    checkView(view, shape, getByteWidth(operand.dtype()), access, name);
    for (int dim = 0; access == Access::Write && dim < view.strides_size(); ++dim)
      require(shape[dim] == 1 || view.strides(dim) != 0, name, "is broadcast");
  }

  /// The routine checks the rest when it is prepared.
  void checkLibraryCall(const proto::LibraryCall &call) const {
    requireGpu(call.tf32(), "TF32");
    requireCpu(call.has_region(), "a routine's region");
    if (call.has_region())
      checkLaunch(call.region());
    std::vector<const proto::Buffer *> used;
    auto claim = [&](const proto::Buffer &written, const std::string &name) {
      for (const proto::Buffer *other : used)
        require(!overlap(written, *other), name, "overlaps another operand");
      used.push_back(&written);
    };
    for (int i = 0; i < call.inputs_size(); ++i) {
      checkOperand(call.inputs(i), Access::Read, "input " + std::to_string(i));
      used.push_back(&call.inputs(i).view().buffer());
    }
    for (int i = 0; i < call.outputs_size(); ++i) {
      checkOperand(call.outputs(i), Access::Write, "output " + std::to_string(i));
      claim(call.outputs(i).view().buffer(), "output " + std::to_string(i));
    }
    require(call.workspace().bytes() >= 0, "the routine's workspace", "has a negative size");
    if (isForGpu) {
      checkBuffer(call.workspace(), Access::Write, "the routine's workspace");
      require(call.workspace().offset() % 256 == 0, "the routine's workspace", "is misaligned");
      claim(call.workspace(), "the routine's workspace");
    }
  }

  void checkParts(const google::protobuf::RepeatedPtrField<proto::Instruction> &parts,
                  bool isFused) const {
    std::set<int> pending;
    for (int i = 0; const proto::Instruction &part : parts)
      withContext(
          (isFused ? "fused instruction " : "blockwise instruction ") + std::to_string(i++), [&] {
            bool isCall = isFused && part.library().routine() == FusedAttentionCall::routine;
            require(isCall || part.has_launch() || part.has_matmul() || part.has_copy() ||
                        part.has_zero(),
                    "it", "is no launch, matmul, copy or zero");
            checkInstruction(part, 0, pending);
          });
  }

  void checkExpansions(const proto::Attention &op) const {
    requireGpu(!op.blockwise().empty(), "a blockwise list");
    requireGpu(!op.fused().empty(), "a fused list");
    requireCpu(op.has_mask(), "an attention's mask kernel");
    require(!isForGpu || !op.blockwise().empty(), "the blockwise list", "is missing");
    require(op.format1_pattern() == proto::Attention::OTHER, "an attention's pattern",
            "is unknown, or is format 1's");
    checkParts(op.fused(), /*isFused=*/true);
    InstructionValidator fallback = *this;
    if (!op.fused().empty())
      fallback.workspaceSize = program.fallback_workspace_bytes();
    fallback.checkParts(op.blockwise(), /*isFused=*/false);
  }

  void checkAttention(const proto::Attention &op) const {
    checkExpansions(op);
    int64_t width = getFloatWidth(op.dtype());
    using Rows = std::pair<int64_t, int64_t>;
    Rows queries{op.heads(), op.queries()}, keys{op.key_heads(), op.keys()};
    auto check = [&](const proto::View &view, Rows rows, int64_t columns, Access access,
                     std::string_view name) {
      checkView(view, {op.batch(), rows.first, rows.second, columns}, width, access, name);
      require(view.strides(3) == 1 || columns == 1, name, "has rows that are not contiguous");
    };
    bool isGradient = op.has_output_gradient();
    Access forward = isGradient ? Access::Read : Access::Write;
    check(op.query(), queries, op.key_width(), Access::Read, "the query");
    require(op.key_heads() > 0 && op.heads() % op.key_heads() == 0, "the number of key heads",
            "does not divide that of the heads");
    check(op.key(), keys, op.key_width(), Access::Read, "the key");
    check(op.value(), keys, op.value_width(), Access::Read, "the value");
    check(op.output(), queries, op.value_width(), forward, "the output");
    Shape scores{op.batch(), op.heads(), op.queries(), op.keys()};
    int64_t rows = countElements(scores, "the score matrix") / op.keys();
    checkArray(op.log_sum_exp(), rows, std::max<int64_t>(width, 4), forward, "the log-sum-exp");
    if (op.has_bias())
      checkView(op.bias(), scores, width, Access::Read, "the bias");
    if (op.has_mask())
      checkLaunch(op.mask());
    require(op.mask_task_keys() == 0 ||
                (op.mask_task_keys() > 0 && op.keys() % op.mask_task_keys() == 0),
            "the keys of a task of the mask", "do not divide the keys");
    require(op.is_causal() ? op.queries() == op.keys() && op.window() >= 0 : op.window() == 0,
            "the causal mask or its window", "does not suit the attention");
    require(isForGpu || !op.has_bias_gradient() || op.key_heads() == op.heads(),
            "an attention with a bias's gradient", "shares its keys among heads");
    if (op.has_bias_gradient())
      checkView(op.bias_gradient(), scores, width, Access::Write, "the bias's gradient");
    if (!isGradient) {
      require(!op.has_bias_gradient(), "the forward form", "has a bias gradient");
      return;
    }
    check(op.output_gradient(), queries, op.value_width(), Access::Read, "the output's gradient");
    check(op.query_gradient(), queries, op.key_width(), Access::Write, "the query's gradient");
    check(op.key_gradient(), keys, op.key_width(), Access::Write, "the key's gradient");
    check(op.value_gradient(), keys, op.value_width(), Access::Write, "the value's gradient");
  }

  void checkCopy(const proto::Copy &copy) const {
    const proto::Buffer &source = copy.source();
    const proto::Buffer &target = copy.target();
    checkBuffer(source, Access::Read, "the source");
    checkBuffer(target, Access::Write, "the target");
    require(source.bytes() == target.bytes(), "the source and the target", "differ in size");
    require(!overlap(source, target), "the source and the target", "overlap");
  }

  void checkInstruction(const proto::Instruction &instruction, int index,
                        std::set<int> &pending) const {
    switch (instruction.operation_case()) {
    case proto::Instruction::kLaunch:
      checkLaunch(instruction.launch());
      break;
    case proto::Instruction::kMatmul:
      checkMatmul(instruction.matmul());
      break;
    case proto::Instruction::kLibrary:
      checkLibraryCall(instruction.library());
      break;
    case proto::Instruction::kAttention:
      checkAttention(instruction.attention());
      break;
    case proto::Instruction::kCopy:
      checkCopy(instruction.copy());
      break;
    case proto::Instruction::kZero:
      checkBuffer(instruction.zero(), Access::Write, "the target");
      break;
    case proto::Instruction::kStart:
      checkBuffer(instruction.start().source(), Access::Read, "the source");
      checkBuffer(instruction.start().target(), Access::Write, "the target");
      checkLasting(instruction.start().source(), "the source");
      checkLasting(instruction.start().target(), "the target");
      requireGpu(instruction.start().joins_next(), "a group of collectives");
      pending.insert(index);
      break;
    case proto::Instruction::kWait:
      require(pending.erase(instruction.wait()) == 1, "it", "waits for no running collective");
      break;
    case proto::Instruction::kTap:
      requireCpu(true, "a Tap");
      checkBuffer(instruction.tap().buffer(), Access::Read, "the value");
      break;
    case proto::Instruction::kRepeat:
    case proto::Instruction::kCall:
      throw Error("it is a Repeat or Call that was not unrolled");
    case proto::Instruction::kFormat1TopK:
    case proto::Instruction::kFormat1Convolution:
    case proto::Instruction::OPERATION_NOT_SET:
      throw Error("its operation is missing or unknown");
    }
    require(isForGpu || workspaceBytes(instruction) <= program.workspace_bytes(), "the workspace",
            "is too small");
  }

private:
  int numKernels;
};

} // namespace

void checkInstruction(const BufferValidator &buffers, int numKernels,
                      const proto::Instruction &instruction, int index, std::set<int> &pending) {
  InstructionValidator(buffers, numKernels).checkInstruction(instruction, index, pending);
}

} // namespace autopar::validation
