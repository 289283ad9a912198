// A kernel of several stages whose rows fit in registers, such as a norm or its gradient. A thread
// has the same columns in every stage, and its steps are unrolled, so what one stage has loaded or
// stored the next one finds in a register. For sums over the rows, a team takes many rows in turn,
// and each block writes one partial sum for each column.

#include "HeldRows.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace autopar {
namespace {

/// A thread's columns: a larger team is taken above the first, and none fits above the second.
constexpr int64_t wantedColumns = 24, mostColumns = 32;
/// Bounds on a thread's unrolled instructions, and on the values that it keeps between stages.
constexpr int64_t mostUnrolled = 6144, mostHeld = 160;
/// With sums over the rows, more threads than these only write more partial sums.
constexpr int64_t summingThreads = 1 << 16, fewestSummedRows = 4;

int getColumnLoop(const Stage &stage) {
  const std::vector<int> &loops =
      stage.parallelLoops.empty() ? stage.sequentialLoops : stage.parallelLoops;
  return loops.empty() ? noLoop : loops.front();
}

/// A dimension of size 1 has no loop, so a reduction over it must not take the columns for one.
bool reducesAlongLoop(const Stage &stage) {
  return stage.spansRows ? !stage.parallelLoops.empty() : !stage.sequentialLoops.empty();
}

/// An element of an argument, in terms that all stages share.
using HeldPlace = std::pair<int64_t, Linear>;

std::optional<HeldPlace> findPlace(const Stage &stage, int64_t argument, Linear offset) {
  if (!offset.nodes.empty())
    return std::nullopt;
  if (auto term = offset.loops.extract(getColumnLoop(stage)))
    offset.loops[noLoop] = term.mapped();
  return HeldPlace(argument, std::move(offset));
}

std::optional<HeldPlace> findPlace(const Stage &stage, const Node &node) {
  bool isPlain = node.kind == Node::Kind::Load && node.operands.empty();
  return isPlain ? findPlace(stage, node.number, node.index) : std::nullopt;
}

/// How many values for each column the stages keep. Nothing if a thread would need another's.
std::optional<int64_t> countHeldValues(const Kernel &kernel) {
  std::set<HeldPlace> seen, held;
  std::set<int64_t> written;
  int64_t sums = 0;
  for (const Stage &stage : kernel.stages) {
    std::set<HeldPlace> own;
    for (const Node &node : stage.nodes) {
      std::optional<HeldPlace> place = findPlace(stage, node);
      bool isSeen = place && seen.contains(*place);
      if (node.kind == Node::Kind::Load && written.contains(node.number) && !isSeen)
        return std::nullopt;
      if (isSeen && place->second.loops.contains(noLoop))
        held.insert(*place);
      if (place)
        own.insert(*place);
    }
    seen.merge(own);
    for (const Store &store : stage.stores) {
      std::optional<HeldPlace> place = findPlace(stage, store.argument, store.offset);
      if (!place || store.guard != noNode ||
          (store.kind == Store::Kind::Reduce && !reducesAlongLoop(stage)))
        return std::nullopt;
      written.insert(store.argument);
      if (stage.spansRows)
        sums += getByteWidth(getAccumulatorType(stage.nodes[store.value].type)) > 4 ? 2 : 1;
      else
        seen.insert(*place);
    }
  }
  return std::ssize(held) + sums;
}

class HeldRowsEmitter {
public:
  HeldRowsEmitter(Team &team, const GpuKernel &launch, const KernelArguments &arguments)
      : team(team), index(team.getIndex()), builder(index.getBuilder()), launch(launch),
        kernel(launch.kernel), arguments(arguments), lanes(launch.stages.front().lanes),
        width(kernel.loopSizes[launch.stages.front().vectorLoop]) {}

  void emit() {
    int64_t rows = kernel.getTripCount(launch.slotLoops);
    int64_t teams = launch.getNumBlocks() * launch.getNumThreads() / launch.team;
    for (int64_t first = 0; first < width / lanes; first += launch.team) {
      Value step = index.make<arith::AddIOp>(team.getMember(), index.integer(first));
      Bounded &own = columns.emplace_back(bound(step, first + launch.team, width / lanes));
      own.value = team.widen(index.make<arith::MulIOp>(own.value, index.integer(lanes)));
    }
    const Stage &last = kernel.stages.back();
    if (!last.spansRows) {
      emitRow(bound(team.getNumber(), teams, rows), {});
      return;
    }
    Totals sums(builder, last, 1);
    Values totals;
    for (size_t step = 0; step < columns.size(); ++step)
      totals.append(sums.getIdentities(lanes));
    totals = emitFor(builder, index.integer(0), index.integer(rows), teams, totals,
                     [&](Value first, const Values &carried) {
                       Value row = index.make<arith::AddIOp>(first, team.getNumber());
                       auto end = static_cast<int64_t>(llvm::alignTo(rows, teams));
                       return emitRow(bound(row, end, rows), carried);
                     });
    for (auto [number, total] : llvm::enumerate(totals))
      storePartialSums(last, last.stores[number % last.stores.size()],
                       static_cast<int64_t>(number / last.stores.size()), total);
  }

private:
  /// A counter that is clamped, so that a thread past the end loads what another one does and still
  /// reaches every shuffle. `isInside` is null if it is always true.
  struct Bounded {
    Value value, isInside;
  };

  /// `value` is known to be below `reach`.
  Bounded bound(Value value, int64_t reach, int64_t end) const {
    if (reach <= end)
      return {value};
    Value isInside = index.compare(Predicate::Lt, value, index.integer(end));
    return {index.select(isInside, value, index.integer(end - 1)), isInside};
  }

  Value both(Value first, Value second) const {
    return first && second ? index.make<arith::AndIOp>(first, second) : first ? first : second;
  }

  Iteration begin(const Stage &stage) const {
    return {
        builder,        stage, kernel.loopSizes.size(), arguments.getTensor, arguments.parameters,
        arguments.facts};
  }

  /// A value that is the same in all columns is filed under the first step.
  Value &findHeld(const HeldPlace &place, size_t step) {
    return held[{place, place.second.loops.contains(noLoop) ? step : 0}];
  }

  Iteration emitStep(const Stage &stage, Value row, size_t step) {
    Iteration at = begin(stage);
    team.enter(at, kernel, launch.slotLoops, {}, row);
    if (int loop = getColumnLoop(stage); loop != noLoop)
      at.enter(loop, columns[step].value, lanes);
    SmallVector<std::pair<NodeId, Value *>> loads;
    for (auto [number, node] : llvm::enumerate(stage.nodes))
      if (std::optional<HeldPlace> place = findPlace(stage, node))
        loads.emplace_back(static_cast<NodeId>(number), &findHeld(*place, step));
    for (auto [node, value] : loads)
      at.bind(node, *value);
    at.emitReadyNodes();
    for (auto [node, value] : loads)
      *value = at.getUnspread(node);
    return at;
  }

  /// Adds a step's value to a total, where the condition holds.
  static Value addTerm(const Arithmetic &wide, const Store &store, Value total, Value term,
                       Type element, Value condition) {
    if (!element.isInteger(1))
      term = wide.of(element).convert(term, wide.getElement());
    Value sum = wide.combine(store.combiner, total, term);
    return condition ? wide.select(condition, sum, total) : sum;
  }

  void keep(const Iteration &at, const Stage &stage, const Store &store, size_t step, Value value,
            Value condition) {
    findHeld(*findPlace(stage, store.argument, store.offset), step) = value;
    if (!llvm::is_contained(launch.unstored, store.argument))
      emitIf(builder, condition, [&] { at.store(stage.nodes[store.value].type, store, value); });
  }

  void emitStores(const Stage &stage, ArrayRef<Iteration> steps, Value isRow) {
    Value leads = both(isRow, index.compare(Predicate::Eq, team.getMember(), index.integer(0)));
    Totals sums(builder, stage, 1);
    Values vectors = sums.getIdentities(lanes), totals = sums.getIdentities(1);
    for (auto [step, at] : llvm::enumerate(steps)) {
      for (auto [store, vector] : llvm::zip_equal(stage.stores, vectors)) {
        Value value = at.get(store.value), isColumn = columns[step].isInside;
        if (store.kind == Store::Kind::Reduce)
          vector = addTerm(sums.getArithmetic(store, lanes), store, vector, value,
                           stage.nodes[store.value].type, isColumn);
        else
          keep(at, stage, store, step, value,
               getColumnLoop(stage) == noLoop ? leads : both(isRow, isColumn));
      }
    }
    sums.foldLanes(totals, vectors);
    for (auto [store, total] : llvm::zip_equal(stage.stores, totals)) {
      if (store.kind != Store::Kind::Reduce)
        continue;
      Arithmetic wide = sums.getArithmetic(store, 1);
      Value result = team.combine(wide, store.combiner, total);
      keep(steps.front(), stage, store, 0, wide.of(stage.nodes[store.value].type).round(result),
           leads);
    }
  }

  /// Returns the sums over the rows, with this one added.
  Values emitRow(const Bounded &row, Values totals) {
    for (const Stage &stage : kernel.stages) {
      // All loads come before the first store, which they could not pass.
      std::vector<Iteration> steps;
      while (steps.size() < (getColumnLoop(stage) == noLoop ? 1 : columns.size()))
        steps.push_back(emitStep(stage, row.value, steps.size()));
      // A value for each row may replace one that every member of the team has just loaded.
      if (getColumnLoop(stage) == noLoop && llvm::any_of(stage.nodes, [&](const Node &node) {
            return node.kind == Node::Kind::Load && !arguments.facts[node.number].isConstant &&
                   !kernel.writes(node.number);
          }))
        team.wait();
      if (!stage.spansRows) {
        emitStores(stage, steps, row.isInside);
        continue;
      }
      Value *total = totals.begin();
      for (const Iteration &at : steps) {
        for (const Store &store : stage.stores) {
          *total = addTerm(Totals(builder, stage, 1).getArithmetic(store, lanes), store, *total,
                           at.get(store.value), stage.nodes[store.value].type, row.isInside);
          ++total;
        }
      }
    }
    return totals;
  }

  void storePartialSums(const Stage &stage, const Store &store, int64_t step, Value total) {
    Arithmetic wide = Totals(builder, stage, 1).getArithmetic(store, 1);
    team.combineTeams(wide, store.combiner, total, [&](Value position, Value sum) {
      Value column = index.make<arith::AddIOp>(position, index.integer(step * launch.team * lanes));
      emitIf(builder, index.compare(Predicate::Lt, column, index.integer(width)), [&] {
        Iteration at = begin(stage);
        at.enter(getColumnLoop(stage), team.widen(column));
        at.enter(launch.partLoop, team.widen(team.getBlock()));
        at.store(store.type, store, sum);
      });
    });
  }

  Team &team;
  Arithmetic index;
  ImplicitLocOpBuilder &builder;
  const GpuKernel &launch;
  const Kernel &kernel;
  const KernelArguments &arguments;
  int64_t lanes, width;
  /// The first column of each of the thread's steps.
  SmallVector<Bounded> columns;
  std::map<std::pair<HeldPlace, size_t>, Value> held;
};

} // namespace

std::optional<GpuKernel> planHeldRows(const Kernel &kernel) {
  TeamStage own;
  int64_t instructions = 0;
  for (const Stage &stage : kernel.stages) {
    int loop = getColumnLoop(stage);
    if (stage.parallelLoops.size() + stage.sequentialLoops.size() > 1 || !mayReorder(stage) ||
        (stage.spansRows && &stage != &kernel.stages.back()))
      return std::nullopt;
    if (loop == noLoop)
      continue;
    if (own.vectorLoop != noLoop && kernel.loopSizes[own.vectorLoop] != kernel.loopSizes[loop])
      return std::nullopt;
    own.vectorLoop = loop;
    own.lanes = std::max(own.lanes, chooseLanes(stage, loop, kernel.loopSizes[loop]));
    instructions += countInstructions(stage, loop);
  }
  std::optional<int64_t> values = countHeldValues(kernel);
  if (!values || own.vectorLoop == noLoop || !kernel.rowLoops)
    return std::nullopt;

  GpuKernel launch{kernel, *kernel.rowLoops, {own}};
  launch.holdsRows = true;
  int64_t steps = kernel.loopSizes[own.vectorLoop] / own.lanes;
  auto fits = [&](int64_t most) {
    int64_t columns = llvm::divideCeilSigned(steps, launch.team) * own.lanes;
    return columns <= most && columns * instructions <= mostUnrolled &&
           columns * *values <= mostHeld;
  };
  launch.team = std::min(static_cast<int64_t>(llvm::bit_ceil<uint64_t>(steps)), warpSize);
  while (launch.team < std::min(steps, blockSize) && !fits(wantedColumns))
    launch.team *= 2;
  if (!fits(mostColumns))
    return std::nullopt;
  if (kernel.stages.back().spansRows)
    launch.rowTeams = std::clamp<int64_t>(kernel.getTripCount(launch.slotLoops) / fewestSummedRows,
                                          1, summingThreads / launch.team);
  return launch;
}

void emitHeldRows(Team &team, const GpuKernel &launch, const KernelArguments &arguments) {
  HeldRowsEmitter(team, launch, arguments).emit();
}

} // namespace autopar
