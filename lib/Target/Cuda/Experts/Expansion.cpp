// A mixture of experts on a GPU. The choices are sorted once. Then each round gathers its rows,
// multiplies and activates them, and adds them to their tokens. There are rounds for the worst
// routing, and only the device knows which have rows, so the host issues them all.

#include "Kernels.h"
#include "Target/Cuda/Resources.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/GroupedMatmulCall.h"
#include "autopar/Support/Error.h"

namespace autopar {

GpuExperts::GpuExperts(Operation *op)
    : ExpertsParts(op), element(elementOf(tensors[Tokens])), wide(getAccumulatorType(element)),
      roundRows(capacity.value_or(getWorstRows())),
      rounds(llvm::divideCeilSigned(getWorstRows(), roundRows)),
      boundsStride(llvm::divideCeilSigned(e + 1, 4) * 4) {
  // More chunks make each thread's walk shorter, and the sums of the one block that scans longer.
  constexpr int64_t shortestChunk = 64, mostOffsets = 1 << 15;
  chunks = std::max<int64_t>(std::min(getWorstRows() / shortestChunk, mostOffsets / (e + 1)), 1);
}

std::string GpuExperts::getKey(StringRef name, ArrayRef<int64_t> more) const {
  std::string key = "experts: " + name.str() + " ";
  llvm::raw_string_ostream(key) << element;
  for (int64_t size : {t, k, e, g, f, roundRows})
    key += " " + std::to_string(size);
  for (int64_t size : more)
    key += " " + std::to_string(size);
  return key + ";";
}

namespace {

class ExpertsExpander : GpuExperts {
public:
  ExpertsExpander(LibraryOp op, const GpuResources &resources)
      : GpuExperts(op), resources(resources), n(g * f), width(getByteWidth(element)) {}

  std::vector<proto::Instruction> expand() {
    checkLimits();
    takeMemory();
    listMatmuls();
    sort();
    if (gradients[Weights])
      *instructions.emplace_back().mutable_zero() = get(gradients[Weights]);
    for (; round < rounds; ++round)
      addRound();
    return std::move(instructions);
  }

private:
  struct Matmul {
    ExpertsMatmul sizes;
    proto::Buffer a, b, d;
    /// Whether the first round adds to what d holds.
    bool hasTotal = false;
  };

  void checkLimits() const {
    constexpr int64_t mostRounds = 256;
    if (rounds > mostRounds)
      throw Error(describe(op) + ": with experts.capacity " + std::to_string(roundRows) +
                  ", a rank's " + std::to_string(getWorstRows()) + " choices take " +
                  std::to_string(rounds) + " rounds, and the limit on a GPU is " +
                  std::to_string(mostRounds) + "; set it to at least " +
                  std::to_string(llvm::divideCeilSigned(getWorstRows(), mostRounds)) +
                  ", or leave it out");
    if (std::max({rounds * roundRows, h, e, n, o}) > INT32_MAX)
      throw Error(describe(op) + ": a rank's experts have more than 2^31 - 1 rows or columns; use "
                                 "more ranks or micro-batches");
  }

  proto::Buffer get(Value tensor) const {
    return tensor ? resources.getOperand(tensor).view().buffer() : proto::Buffer();
  }

  /// The tokens' rows later hold those that are added to the tokens.
  void takeMemory() {
    auto takeWords = [&](int64_t count) { return resources.takeWorkspace(4 * count); };
    auto takeRows = [&](int64_t size) { return resources.takeWorkspace(roundRows * size * width); };
    offsets = takeWords((e + 1) * chunks);
    order = takeWords(t * k), positions = takeWords(t * k);
    allBounds = takeWords(rounds * boundsStride);
    tokenRows = takeRows(outputGradient || !tensors[Down] ? h : std::max(h, o));
    projected = takeRows(n), inner = takeRows(f);
    if (outputGradient)
      gradientRows = tensors[Down] ? takeRows(o) : inner;
    // A grouped kernel keeps its descriptors there, however small the matmuls are.
    libraryWorkspace = resources.takeWorkspace(
        std::clamp<int64_t>(64 * std::min<int64_t>(roundRows * n, 1 << 20), 1 << 20, 32 << 20));
  }

  /// In the order in which a round runs them.
  void listMatmuls() {
    auto addApplication = [&](Tensor stack, bool isBackward, const proto::Buffer &source,
                              const proto::Buffer &target) {
      auto [in, out] = stack == Up ? std::pair(h, n) : std::pair(f, o);
      bool isInFirst = stack == Up ? isUpTransposed() : isDownTransposed();
      matmuls.push_back(
          {{false, isInFirst == isBackward, isBackward ? in : out, isBackward ? out : in},
           get(tensors[stack]),
           source,
           target});
    };
    auto addGradient = [&](Tensor stack, const proto::Buffer &source, const proto::Buffer &target) {
      auto [in, out] = stack == Up ? std::pair(h, n) : std::pair(f, o);
      Matmul &matmul = matmuls.emplace_back(
          Matmul{{true, false, in, out},
                 source,
                 target,
                 get(gradients[stack]),
                 cast<LibraryOp>(op).getTotal(cast<OpResult>(gradients[stack])) != nullptr});
      if (stack == Up ? isUpTransposed() : isDownTransposed()) {
        std::swap(matmul.sizes.m, matmul.sizes.other);
        std::swap(matmul.a, matmul.b);
      }
    };
    addApplication(Up, false, tokenRows, projected);
    if (tensors[Down] && outputGradient)
      addApplication(Down, true, gradientRows, inner);
    numBeforeActivation = matmuls.size();
    if (tensors[Down] && !outputGradient)
      addApplication(Down, false, inner, tokenRows);
    if (gradients[Down])
      addGradient(Down, inner, gradientRows);
    if (gradients[Up])
      addGradient(Up, tokenRows, projected);
    if (gradients[Tokens])
      addApplication(Up, true, projected, tokenRows);
    tables =
        resources.takeWorkspace(rounds * std::ssize(matmuls) * GroupedMatmulCall::getTableBytes(e));
  }

  void launch(const CustomKernel &kernel, ArrayRef<proto::Buffer> arguments, int64_t bytes,
              int64_t operations = 0) {
    proto::Launch &launch = *instructions.emplace_back().mutable_launch() =
        resources.launch(kernel, arguments);
    launch.set_bytes(static_cast<double>(bytes));
    launch.set_operations(static_cast<double>(operations));
  }

  void sort() {
    int64_t places = t * k, comparisons = 4 * places * (e + 1);
    launch(makeCountChoices(*this), {get(choices), offsets}, 8 * places, comparisons);
    launch(makeScanCounts(*this), offsets, 2 * offsets.bytes());
    launch(makePlaceChoices(*this), {get(choices), offsets, order, positions}, 16 * places,
           comparisons);
    SmallVector<proto::Buffer> arguments{offsets, allBounds, tables};
    for (const Matmul &matmul : matmuls)
      arguments.append({matmul.a, matmul.b, matmul.d});
    auto sizes = llvm::map_to_vector(matmuls, [](const Matmul &matmul) { return matmul.sizes; });
    launch(makeDescribeRounds(*this, sizes), arguments, tables.bytes());
  }

  /// The round's rows if all experts get equally many, which is what the costs describe.
  int64_t getRows() const {
    return std::clamp<int64_t>(std::llround(getEvenRows()) - round * roundRows, 0, roundRows);
  }

  proto::Buffer getBounds() const {
    return makeBuffer(allBounds.space(), allBounds.offset() + 4 * round * boundsStride,
                      4 * (e + 1));
  }

  void addRound() {
    constexpr int64_t activationOperations = 32;
    int64_t rows = getRows(), passes = outputGradient ? 2 : 1;
    auto gather = [&](Value source, const proto::Buffer &target, int64_t size) {
      launch(makeGatherRows(*this, size), {getBounds(), order, get(source), target},
             2 * rows * size * width);
    };
    gather(tensors[Tokens], tokenRows, h);
    if (outputGradient)
      gather(outputGradient, gradientRows, o);
    for (size_t number = 0; number < numBeforeActivation; ++number)
      multiply(number);
    launch(activation,
           {getBounds(), order, get(choices), get(tensors[Bias]), projected, inner,
            get(tensors[Weights]), get(gradients[Weights])},
           passes * rows * (n + f) * width, passes * rows * f * activationOperations);
    for (size_t number = numBeforeActivation; number < matmuls.size(); ++number)
      multiply(number);
    if (gradients[Bias])
      launch(makeAddToBias(*this, round > 0), {getBounds(), projected, get(gradients[Bias])},
             rows * n * width);
    if (Value sums = outputGradient ? gradients[Tokens] : op->getResult(0)) {
      int64_t size = shapeOf(sums)[1], touched = round == 0 ? t : 2 * std::min(rows, t);
      launch(makeAddToTokens(*this, size, round > 0),
             {getBounds(), positions, outputGradient || tensors[Down] ? tokenRows : inner,
              get(tensors[Weights]), get(sums)},
             size * (rows * width + touched * getByteWidth(wide)));
    }
  }

  static void describeOperand(proto::LibraryCall::Operand &operand, proto::DType dtype,
                              ArrayRef<int64_t> shape, const proto::Buffer &buffer) {
    operand.set_dtype(dtype);
    operand.mutable_shape()->Assign(shape.begin(), shape.end());
    *operand.mutable_view()->mutable_buffer() = buffer;
    for (size_t dim = 0; dim < shape.size(); ++dim)
      operand.mutable_view()->add_strides(llvm::product_of(shape.drop_front(dim + 1)));
  }

  void multiply(size_t number) {
    const Matmul &matmul = matmuls[number];
    auto [sumsRows, isATransposed, m, other] = matmul.sizes;
    bool accumulates = sumsRows && (round > 0 || matmul.hasTotal);
    if (sumsRows && !accumulates)
      launch(makeClearIdleExperts(*this, other, m), {getBounds(), matmul.d}, 0);

    proto::LibraryCall &call = *instructions.emplace_back().mutable_library();
    call.set_routine(GroupedMatmulCall::routine);
    SmallVector<int64_t> rows{roundRows, m};
    SmallVector<int64_t> stack{e, isATransposed ? m : other, isATransposed ? other : m};
    proto::DType dtype = resources.getOperand(tensors[Tokens]).dtype();
    proto::DType sums = dtype == proto::F64 ? proto::F64 : proto::F32;
    describeOperand(*call.add_inputs(), dtype, sumsRows ? rows : stack, matmul.a);
    describeOperand(*call.add_inputs(), dtype, {roundRows, other}, matmul.b);
    describeOperand(*call.add_inputs(), proto::U8,
                    {rounds * std::ssize(matmuls), GroupedMatmulCall::getTableBytes(e)}, tables);
    describeOperand(*call.add_outputs(), sumsRows ? sums : dtype, sumsRows ? stack : rows,
                    matmul.d);
    int64_t each = std::clamp<int64_t>(t * k / among, 1, roundRows);
    for (int64_t parameter : {round * std::ssize(matmuls) + static_cast<int64_t>(number),
                              int64_t{isATransposed}, int64_t{accumulates}, each})
      call.add_parameters(parameter);
    call.set_tf32(resources.allowsTf32 && element.isF32());
    *call.mutable_workspace() = libraryWorkspace;

    proto::LibraryCall::Cost &cost = *call.mutable_cost();
    if (getRows() == 0) {
      cost.set_bytes(static_cast<double>(GroupedMatmulCall::getTableBytes(e)));
      return;
    }
    cost.set_batch(static_cast<double>(getRows()) / static_cast<double>(each));
    // The cost model takes the alignment from n and k, and a number of rows has none to miss.
    cost.set_m(static_cast<double>(sumsRows ? other : each));
    cost.set_n(static_cast<double>(m));
    cost.set_k(static_cast<double>(sumsRows ? llvm::divideCeilSigned(each, 8) * 8 : other));
  }

  const GpuResources &resources;
  /// The columns of the first matmul, and the bytes of an element.
  int64_t n, width;
  CustomKernel activation = makeActivateRows(*this);
  proto::Buffer offsets, order, positions, allBounds, tables, libraryWorkspace;
  proto::Buffer tokenRows, projected, inner, gradientRows;
  std::vector<Matmul> matmuls;
  size_t numBeforeActivation = 0;
  int64_t round = 0;
  std::vector<proto::Instruction> instructions;
};

} // namespace

std::vector<proto::Instruction> expandExperts(LibraryOp op, const GpuResources &resources) {
  return ExpertsExpander(op, resources).expand();
}

} // namespace autopar
