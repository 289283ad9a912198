#include "Instructions.h"

#include "autopar/Executable/Convolution.h"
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
    if (isForGpu) {
      require(launch.tasks() <= INT32_MAX, "the number of tasks", "exceeds a grid's blocks");
      require(launch.threads() > 0 && launch.threads() <= 1024, "the number of threads",
              "is not between 1 and 1024");
    }
    for (const proto::Buffer &argument : launch.arguments())
      checkBuffer(argument, Access::Read, "an argument");
  }

  void checkProduct(const proto::Product &product) const {
    int64_t width = getFloatWidth(product.dtype());
    requireGpu(product.widens(), "a widening product");
    requireGpu(product.has_bias(), "a product's bias");
    requireGpu(product.tf32(), "TF32");
    requireGpu(product.has_workspace(), "a product's workspace");
    require(!product.widens() || width == 2, "a widening product", "is not of f16 or bf16");
    require(!product.tf32() || product.dtype() == proto::F32, "a TF32 product", "is not of f32");
    int64_t resultWidth = product.widens() ? 4 : width;
    auto check = [&](const proto::View &view, int64_t rows, int64_t columns, Access access,
                     std::string_view name) {
      Shape shape(product.batch().begin(), product.batch().end());
      shape.insert(shape.end(), {rows, columns});
      checkView(view, shape, access == Access::Write ? resultWidth : width, access, name);
      int64_t rowStride = view.strides(product.batch_size());
      int64_t columnStride = view.strides(product.batch_size() + 1);
      require(((columnStride == 1 || columns == 1) && (rowStride >= columns || rows == 1)) ||
                  ((rowStride == 1 || rows == 1) && (columnStride >= rows || columns == 1)),
              name, "is neither row-major nor column-major");
    };
    check(product.lhs(), product.m(), product.k(), Access::Read, "the left operand");
    check(product.rhs(), product.k(), product.n(), Access::Read, "the right operand");
    check(product.result(), product.m(), product.n(), Access::Write, "the result");
    for (int dim = 0; dim < product.batch_size(); ++dim)
      require(product.batch(dim) == 1 || product.result().strides(dim) != 0, "the result",
              "is broadcast");
    if (product.has_bias()) {
      checkArray(product.bias(), product.n(), resultWidth, Access::Read, "the bias");
      require(product.batch().empty() && (product.result().strides(1) == 1 || product.n() == 1),
              "a product with a bias", "has a batch, or a result that is not row-major");
    }
    checkBuffer(product.workspace(), Access::Write, "the product's workspace");
    require(product.workspace().offset() % 256 == 0, "the product's workspace", "is misaligned");
  }

  void checkConvolution(const proto::Convolution &op) const {
    int64_t width = getFloatWidth(op.dtype());
    requireGpu(width == 2, "a convolution of f16 or bf16");
    requireGpu(op.tf32(), "TF32");
    requireGpu(op.has_workspace(), "a convolution's workspace");
    require(proto::Convolution::Part_IsValid(op.result()), "the result", "is unknown");
    require(op.dimensions_size() >= 1 && op.dimensions_size() <= 3, "the convolution",
            "has not one to three dimensions");
    for (const proto::Convolution::Dimension &dim : op.dimensions()) {
      for (int64_t number : {dim.input(), dim.window(), dim.output(), dim.stride(), dim.dilation(),
                             std::max<int64_t>(dim.padding(), 1)})
        require(number > 0 && number <= INT32_MAX && dim.padding() >= 0, "a dimension",
                "has a size that is too small or too large");
      int64_t room = dim.input() + 2 * dim.padding() - (dim.window() - 1) * dim.dilation() - 1;
      require(room >= 0 && room / dim.stride() + 1 == dim.output(), "the output",
              "has not as many windows as fit");
    }
    std::array names{"the input", "the weight", "the output"};
    for (int part = 0; const Shape &shape : getShapes(op)) {
      int64_t elements = countElements(shape, names[part]);
      require(elements > 0, names[part], "is empty");
      checkArray(*getBuffers(op)[part], elements, width,
                 part == op.result() ? Access::Write : Access::Read, names[part]);
      ++part;
    }
    checkBuffer(op.workspace(), Access::Write, "the convolution's workspace");
    require(op.workspace().offset() % 256 == 0, "the convolution's workspace", "is misaligned");
  }

  void checkBlockwise(const proto::Attention &op) const {
    requireGpu(!op.blockwise().empty(), "a blockwise list");
    requireGpu(op.pattern() != proto::Attention::OTHER, "an attention's pattern");
    requireCpu(op.has_mask(), "an attention's mask kernel");
    require(!isForGpu || !op.blockwise().empty(), "the blockwise list", "is missing");
    require(proto::Attention::Pattern_IsValid(op.pattern()), "the pattern", "is unknown");
    require(op.pattern() != proto::Attention::CAUSAL || op.queries() == op.keys(),
            "a causal attention", "has not as many queries as keys");
    std::set<int> pending;
    for (int i = 0; const proto::Instruction &part : op.blockwise())
      withContext("blockwise instruction " + std::to_string(i++), [&] {
        require(part.has_launch() || part.has_product() || part.has_copy() || part.has_zero(), "it",
                "is no launch, product, copy or zero");
        checkInstruction(part, 0, pending);
      });
  }

  void checkAttention(const proto::Attention &op) const {
    checkBlockwise(op);
    int64_t width = getFloatWidth(op.dtype());
    auto check = [&](const proto::View &view, int64_t rows, int64_t columns, Access access,
                     std::string_view name) {
      checkView(view, {op.batch(), op.heads(), rows, columns}, width, access, name);
      require(view.strides(3) == 1 || columns == 1, name, "has rows that are not contiguous");
    };
    bool isGradient = op.has_output_gradient();
    Access forward = isGradient ? Access::Read : Access::Write;
    check(op.query(), op.queries(), op.key_width(), Access::Read, "the query");
    check(op.key(), op.keys(), op.key_width(), Access::Read, "the key");
    check(op.value(), op.keys(), op.value_width(), Access::Read, "the value");
    check(op.output(), op.queries(), op.value_width(), forward, "the output");
    Shape scores{op.batch(), op.heads(), op.queries(), op.keys()};
    int64_t rows = countElements(scores, "the score matrix") / op.keys();
    checkArray(op.log_sum_exp(), rows, std::max<int64_t>(width, 4), forward, "the log-sum-exp");
    if (op.has_bias())
      checkView(op.bias(), scores, width, Access::Read, "the bias");
    if (op.has_mask())
      checkLaunch(op.mask());
    if (op.has_bias_gradient())
      checkView(op.bias_gradient(), scores, width, Access::Write, "the bias's gradient");
    if (!isGradient) {
      require(!op.has_bias_gradient(), "the forward form", "has a bias gradient");
      return;
    }
    check(op.output_gradient(), op.queries(), op.value_width(), Access::Read,
          "the output's gradient");
    check(op.query_gradient(), op.queries(), op.key_width(), Access::Write, "the query's gradient");
    check(op.key_gradient(), op.keys(), op.key_width(), Access::Write, "the key's gradient");
    check(op.value_gradient(), op.keys(), op.value_width(), Access::Write, "the value's gradient");
  }

  void checkCopy(const proto::Copy &copy) const {
    const proto::Buffer &source = copy.source();
    const proto::Buffer &target = copy.target();
    checkBuffer(source, Access::Read, "the source");
    checkBuffer(target, Access::Write, "the target");
    require(source.bytes() == target.bytes(), "the source and the target", "differ in size");
    require(source.space() != target.space() ||
                std::abs(source.offset() - target.offset()) >= source.bytes(),
            "the source and the target", "overlap");
  }

  void checkTopK(const proto::TopK &op) const {
    const proto::Buffer &input = op.input();
    const proto::Buffer &positions = op.positions();
    checkArray(input, countElements(Shape{op.rows(), op.length()}, "the input"), sizeof(float),
               Access::Read, "the input");
    require(op.k() >= 0 && op.k() <= op.length(), "k", "is negative or exceeds the rows' length");
    checkArray(positions, op.rows() * op.k(), sizeof(int64_t), Access::Write, "the result");
    require(input.space() != positions.space() || positions.bytes() == 0 ||
                input.offset() + input.bytes() <= positions.offset() ||
                positions.offset() + positions.bytes() <= input.offset(),
            "the input and the result", "overlap");
  }

  void checkInstruction(const proto::Instruction &instruction, int index,
                        std::set<int> &pending) const {
    switch (instruction.operation_case()) {
    case proto::Instruction::kLaunch:
      checkLaunch(instruction.launch());
      break;
    case proto::Instruction::kProduct:
      checkProduct(instruction.product());
      break;
    case proto::Instruction::kConvolution:
      checkConvolution(instruction.convolution());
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
      pending.insert(index);
      break;
    case proto::Instruction::kWait:
      require(pending.erase(instruction.wait()) == 1, "it", "waits for no running collective");
      break;
    case proto::Instruction::kTopK:
      requireCpu(true, "a TopK instruction");
      checkTopK(instruction.top_k());
      break;
    case proto::Instruction::kTap:
      requireCpu(true, "a Tap");
      checkBuffer(instruction.tap().buffer(), Access::Read, "the value");
      break;
    case proto::Instruction::kRepeat:
    case proto::Instruction::kCall:
      throw Error("it is a Repeat or Call that was not unrolled");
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
