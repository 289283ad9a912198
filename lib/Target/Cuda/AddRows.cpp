// An embedding's gradient. A *key* holds a row's target above its position, so all keys differ, and
// sorting them puts each target's rows side by side in their serial order. The sorted rows are then
// cut into chunks of equal length, however many of them one target has. A chunk adds the runs that
// start in it to the table. A run that started earlier leaves a partial sum, which a second kernel
// adds. No two threads of a launch write one element, so the result repeats.

#include "Resources.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace autopar {
namespace {

constexpr int64_t positionRange = int64_t{1} << 32;

struct RowSums {
  explicit RowSums(exec::AddRowsOp op)
      : element(elementOf(op.getRows())), wide(elementOf(op)), rows(shapeOf(op.getRows())[0]),
        width(shapeOf(op)[1]), limit(op.getLimit()),
        lanes(static_cast<int64_t>(llvm::MinAlign(16 / getByteWidth(wide), width))) {
    // A chunk's rows and a run's chunks are both added one after another.
    while (16 * chunkRows * chunkRows < rows)
      chunkRows *= 2;
    chunks = llvm::divideCeilSigned(rows, chunkRows);
  }

  std::string getKey(const Twine &name) const {
    std::string key;
    llvm::raw_string_ostream(key) << "rows: " << name << " " << element << " " << rows << " "
                                  << width << " " << limit << ";";
    return key;
  }

  Type element, wide;
  int64_t rows, width, limit, lanes, chunkRows = 16, chunks;
};

/// Merges each `ways` sorted runs of `length` keys into one. A key's place is the number of smaller
/// keys, which a warp counts by searching the runs. Runs of one are read from the indices.
void mergeRuns(CustomKernelBuilder &code, const RowSums &op, int64_t length, int64_t ways) {
  enum Argument : uint8_t { Source, Target };
  KernelIndex zero = code.integer(0), rows = code.integer(op.rows);
  auto loadKey = [&](KernelIndex position) {
    KernelIndex own = code.wrap(code.load(code.index, Source, position));
    if (length > 1)
      return own;
    KernelIndex limit = code.integer(op.limit);
    return code.select(own.isBelow(limit), own, limit) * positionRange + position;
  };
  code.forEachTask(rows, [&](KernelIndex position) {
    KernelIndex key = loadKey(position), first = position / (length * ways) * (length * ways);
    auto addSmaller = [&](KernelIndex begin, Value count) -> Value {
      KernelIndex end = (begin + length).atMost(rows), next = begin;
      for (int64_t step = length; step > 0; step /= 2) {
        KernelIndex last = next + (step - 1);
        Value isSmaller = code.index.make<arith::AndIOp>(
            last.isBelow(end), loadKey(last.atMost(end + -1)).is(Predicate::Lt, key));
        next = code.select(isSmaller, next + step, next);
      }
      return next - begin + count;
    };
    Value count = code.fold(first + code.getMember() * length, (first + length * ways).atMost(rows),
                            warpSize * length, zero, addSmaller);
    count = code.team.combine(code.index, Combiner::Sum, count);
    emitIf(code.builder, code.getMember().is(Predicate::Eq, zero),
           [&] { code.store(code.index, Target, first + count, key); });
  });
}

/// A task of both summing kernels is one chunk's share of some columns.
class ChunkTask {
public:
  enum Argument : uint8_t { Keys, Terms, Table, Partials };

  ChunkTask(CustomKernelBuilder &code, const RowSums &op, KernelIndex task)
      : code(code), op(op), wide(code.builder, op.wide, op.lanes),
        chunk(task * op.lanes / op.width), column(task * op.lanes % op.width),
        begin(chunk * op.chunkRows) {}

  void addRuns() {
    KernelIndex end = (begin + op.chunkRows).atMost(code.integer(op.rows));
    KernelIndex earlier = getTargetBefore(begin);
    code.fold(begin, end, 1, wide.constant(0), [&](KernelIndex place, Value sum) {
      KernelIndex row = code.wrap(code.load(code.index, Keys, place)) % positionRange;
      sum = wide.combine(Combiner::Sum, sum,
                         code.load(wide.of(op.element), Terms, row * op.width + column));
      KernelIndex target = getTarget(place), next = place + 1;
      Value goesOn =
          both(next.isBelow(end), target.is(Predicate::Eq, getTarget(next.atMost(end + -1))));
      emitIf(code.builder, negate(goesOn), [&] {
        Value isContinued = target.is(Predicate::Eq, earlier);
        emitIf(code.builder, isContinued,
               [&] { code.store(wide, Partials, chunk * op.width + column, sum); });
        emitIf(code.builder, negate(isContinued), [&] { addToTable(target, sum); });
      });
      return wide.select(goesOn, sum, wide.constant(0));
    });
  }

  /// The second chunk of a run adds the partial sums of all its later chunks.
  void addPartialSums() {
    KernelIndex target = getTarget(begin);
    Value isSecond = both(target.is(Predicate::Eq, getTargetBefore(begin)),
                          target.is(Predicate::Ne, getTargetBefore(begin + -op.chunkRows)));
    emitIf(code.builder, isSecond, [&] {
      KernelIndex last = chunk, final = code.integer(op.chunks - 1);
      for (auto step = static_cast<int64_t>(llvm::bit_floor<uint64_t>(op.chunks)); step > 0;
           step /= 2) {
        KernelIndex later = (last + step).atMost(final);
        last = code.select(target.is(Predicate::Eq, getTarget(later * op.chunkRows)), later, last);
      }
      addToTable(target,
                 code.fold(chunk, last + 1, 1, wide.constant(0), [&](KernelIndex own, Value sum) {
                   return wide.combine(Combiner::Sum, sum,
                                       code.load(wide, Terms, own * op.width + column));
                 }));
    });
  }

private:
  Value both(Value first, Value second) const {
    return code.index.make<arith::AndIOp>(first, second);
  }
  Value negate(Value condition) const {
    return code.index.make<arith::XOrIOp>(condition, code.index.of(condition.getType()).integer(1));
  }

  KernelIndex getTarget(KernelIndex place) const {
    return code.wrap(code.load(code.index, Keys, place)) / positionRange;
  }

  /// It is -1 before the first row.
  KernelIndex getTargetBefore(KernelIndex place) const {
    KernelIndex zero = code.integer(0);
    return code.select(place.is(Predicate::Gt, zero), getTarget((place + -1).atLeast(zero)),
                       code.integer(-1));
  }

  void addToTable(KernelIndex target, Value sum) const {
    emitIf(code.builder, target.isBelow(code.integer(op.limit)), [&] {
      KernelIndex offset = target * op.width + column;
      code.store(wide, Table, offset,
                 wide.combine(Combiner::Sum, code.load(wide, Table, offset), sum));
    });
  }

  CustomKernelBuilder &code;
  const RowSums &op;
  Arithmetic wide;
  KernelIndex chunk, column, begin;
};

} // namespace

std::vector<proto::Instruction> expandAddRows(exec::AddRowsOp op, const GpuResources &resources) {
  RowSums sums(op);
  std::vector<proto::Instruction> instructions;
  auto get = [&](Value tensor) { return resources.getOperand(tensor).view().buffer(); };
  auto add = [&](const CustomKernel &kernel, ArrayRef<proto::Buffer> arguments, int64_t bytes) {
    proto::Launch &launch = *instructions.emplace_back().mutable_launch() =
        resources.launch(kernel, arguments);
    launch.set_elements(kernel.tasks);
    launch.set_bytes(static_cast<double>(bytes));
  };
  if (!op.getAddend())
    *instructions.emplace_back().mutable_zero() = get(op);

  int64_t keyBytes = bytesOf(op.getIndices());
  proto::Buffer keys = get(op.getIndices());
  std::array spare{resources.takeWorkspace(keyBytes), resources.takeWorkspace(keyBytes)};
  for (int64_t length = 1, ways = blockSize; length == 1 || length < sums.rows;
       length *= std::exchange(ways, warpSize)) {
    add({sums.getKey("merge " + Twine(length)), warpSize, sums.rows,
         [=](CustomKernelBuilder &code) { mergeRuns(code, sums, length, ways); }, 1},
        {keys, spare[0]}, 2 * keyBytes);
    keys = spare[0];
    std::swap(spare[0], spare[1]);
  }

  int64_t rowBytes = sums.width * getByteWidth(sums.wide),
          tasks = sums.chunks * sums.width / sums.lanes;
  proto::Buffer partials = resources.takeWorkspace(sums.chunks * rowBytes);
  auto makeKernel = [&](StringRef name, void (ChunkTask::*body)()) {
    auto build = [=](CustomKernelBuilder &code) {
      code.forEachTask(code.integer(tasks),
                       [&](KernelIndex task) { (ChunkTask(code, sums, task).*body)(); });
    };
    return CustomKernel{sums.getKey(name), 1, tasks, build, 2};
  };
  add(makeKernel("runs", &ChunkTask::addRuns), {keys, get(op.getRows()), get(op), partials},
      bytesOf(op.getRows()) + 2 * std::min(sums.rows, sums.limit) * rowBytes);
  if (sums.chunks > 1)
    add(makeKernel("partial sums", &ChunkTask::addPartialSums), {keys, partials, get(op)},
        3 * partials.bytes());
  return instructions;
}

} // namespace autopar
