// Runs every op in the layouts that its rule allows, and compares it with the op on one rank.
// Propagation would choose anew where partial sums pass, so the programs here are given every
// layout and enter the pipeline at resharding.

#include "Instances.h"
#include "autopar/Passes/Passes.h"
#include "autopar/Support/Error.h"
#include "autopar/Target/Executable/Writer.h"
#include "mlir/IR/Verifier.h"

#include <gmock/gmock.h>

namespace autopar::test {
namespace {

using Assignment = ShardingRule::Assignment;

/// The one axis of the mesh and its parts, so that a size of 4 splits evenly, unevenly and into
/// empty shards.
constexpr StringLiteral meshText = "x=6";
constexpr Axis six{0, 1, 6}, two{0, 3, 2}, three{0, 1, 3};
/// A partial operand is the sum of this many addends, of which the ranks hold unequal numbers.
constexpr int64_t numPartialSums = 5;

std::vector<DimLayout> getSplits(int64_t size) {
  std::vector<DimLayout> splits;
  for (const Axes &axes : {Axes{two}, Axes{three}, Axes{six}, Axes{three, two}})
    splits.push_back({{{size, axes}}});
  for (int64_t major : {2, 3}) {
    if (size % major != 0 || size == major)
      continue;
    splits.push_back({{{major, {}}, {size / major, {three}}}});
    splits.push_back({{{major, {three}}, {size / major, {}}}});
    splits.push_back({{{major, {three}}, {size / major, {two}}}});
  }
  return splits;
}

/// Each index split in turn and in pairs, and each linear set alone and beside a split index.
std::vector<Assignment> getAssignments(const ShardingRule &rule) {
  const Assignment unsharded = rule.getUnsharded();
  auto split = [](Assignment assignment, size_t index, Axis axis) {
    DimLayout &layout = assignment.indices[index];
    layout = {{{layout.getSize(), {axis}}}};
    return assignment;
  };
  std::vector<Assignment> all{unsharded};
  for (size_t index = 0; index < unsharded.indices.size(); ++index) {
    for (const DimLayout &layout : getSplits(unsharded.indices[index].getSize()))
      all.emplace_back(unsharded).indices[index] = layout.canonical();
    for (size_t other = 0; other < index; ++other)
      all.push_back(split(split(unsharded, index, two), other, three));
  }
  for (const ShardingRule::OperandSet &linear : rule.getLinearSets()) {
    all.push_back({unsharded.indices, {six}, linear});
    for (size_t index = 0; index < unsharded.indices.size(); ++index)
      all.push_back(split({unsharded.indices, {three}, linear}, index, two));
  }
  std::erase_if(all, [&](const Assignment &assignment) { return !rule.apply(assignment); });
  return all;
}

/// A program with one copy of an op for each of several assignments.
class Copies {
public:
  Copies(const Instance &instance, ShardableOp op, StringRef mesh)
      : instance(instance), op(op), builder(op, op.getContext()),
        module(createModule(builder, mesh)), symbols(*module), layouts(*module) {
    builder.setInsertionPointToEnd(module->getBody());
    builder.createBlock(&ap::EntryOp::create(builder, ap::trainEntry).getRegion());
  }

  /// The copy's results get names that start with `name`. Its operands' values depend only on
  /// which of them are `linear`.
  void add(const std::string &name, const Sharding &sharding, ArrayRef<unsigned> linear) {
    SmallVector<Value> operands;
    for (unsigned number = 0; number < op->getNumOperands(); ++number)
      operands.push_back(llvm::is_contained(linear, number) ? addSum(number, sharding[number])
                                                            : addInput(number, sharding[number]));
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    layouts.setSharding(copy, sharding);
    if (auto write = dyn_cast<ap::WriteOp>(copy))
      write.setGlobal(
          addGlobal(ap::GlobalKind::Buffer, name, operands[0].getType(), sharding[0]).getSymName());
    for (auto [number, result] : llvm::enumerate(copy->getResults()))
      addOutput(name + " result " + std::to_string(number), result);
  }

  Runner compile() {
    PassManager passes(op.getContext());
    passes.addPass(createReshardPass());
    passes.addPass(createPartitionPass());
    buildExecPipeline(passes);
    if (failed(verify(*module)) || failed(passes.run(*module)))
      throw Error("the copies do not compile");
    return Runner(writeExecutable(*module));
  }

  /// The outputs and the state after a step.
  NamedNumbers run() {
    Runner runner = compile();
    NamedNumbers results = runner.step(batch);
    results.merge(runner.getState());
    return results;
  }

  NamedNumbers batch;

private:
  static ModuleOp createModule(TensorBuilder &builder, StringRef mesh) {
    auto module = ModuleOp::create(builder.getLoc());
    dist::setMesh(module, Mesh::parse(mesh));
    return module;
  }

  ap::GlobalOp addGlobal(ap::GlobalKind kind, StringRef name, Type type, const Layout &layout) {
    ap::GlobalOp global =
        ap::addGlobal(symbols, builder.getSite(), kind, name, cast<RankedTensorType>(type));
    layouts.set(global, layout);
    return global;
  }

  Tensor addInput(unsigned number, const Layout &layout) {
    const Operand &operand = instance.operands[number];
    RankedTensorType type = getTensorType(op->getOperand(number)).clone(layout.getShape());
    ap::GlobalOp global = addGlobal(ap::GlobalKind::Input, "input", type, layout);
    batch[global.getSymName().str()] = draw(type, operand.low, operand.high, number);
    Tensor value = ap::read(builder, global);
    layouts.setSharding(Value(value).getDefiningOp(), {layout});
    return value;
  }

  Tensor addSum(unsigned number, const Layout &layout) {
    Layout stacked = layout.reduced();
    stacked.dims.insert(stacked.dims.begin(), DimLayout{{{numPartialSums, layout.partial}}});
    Tensor sum = addInput(number, stacked).sum(0);
    layouts.setSharding(Value(sum).getDefiningOp(), {stacked, layout});
    return sum;
  }

  void addOutput(const std::string &name, Value value) {
    // An iota or a constant is made in its user's layout, and an output's is replicated.
    if (ap::isFree(value)) {
      Sharding sharding(2, *layouts.getGiven(value));
      value = ap::StopGradientOp::create(builder, value);
      layouts.setSharding(value.getDefiningOp(), sharding);
    }
    layouts.setSharding(ap::OutputOp::create(builder, name, value),
                        {Layout::replicated(shapeOf(value))});
  }

  const Instance &instance;
  ShardableOp op;
  TensorBuilder builder;
  OwningOpRef<ModuleOp> module;
  SymbolTable symbols;
  dist::Layouts layouts;
};

/// Adds a copy for each assignment, named after its layouts. With `isSerial`, none is sharded.
void addCopies(Copies &copies, const ShardingRule &rule, bool isSerial) {
  Mesh mesh = Mesh::parse(meshText);
  for (auto [number, assignment] : llvm::enumerate(getAssignments(rule))) {
    std::string name = std::to_string(number) + ":";
    Sharding sharding = *rule.apply(assignment);
    for (const Layout &layout : sharding)
      name += " " + layout.str(mesh);
    copies.add(name, isSerial ? *rule.apply(rule.getUnsharded()) : sharding, assignment.linear);
  }
}

bool hasRule(OperationName name) { return name.hasInterface<ShardableOp>(); }

class Rule : public testing::TestWithParam<Instance> {};

TEST_P(Rule, AgreesWithTheSerialOp) {
  ParsedInstance parsed(GetParam());
  auto op = cast<ShardableOp>(parsed.op);
  Copies serial(GetParam(), op, ""), parallel(GetParam(), op, meshText);
  addCopies(serial, op.getShardingRule(), /*isSerial=*/true);
  addCopies(parallel, op.getShardingRule(), /*isSerial=*/false);

  NamedNumbers expected = serial.run(), actual = parallel.run();
  ASSERT_EQ(actual.size(), expected.size());
  ASSERT_EQ(expected.empty(), isa<ap::CheckIndexOp>(op));
  for (const auto &[name, numbers] : expected)
    EXPECT_THAT(actual[name], testing::Pointwise(testing::DoubleNear(1e-12), numbers)) << name;
}

INSTANTIATE_TEST_SUITE_P(Ops, Rule, testing::ValuesIn(getInstances(hasRule)), getTestName);

TEST(Rules, FindABadIndexInEveryShard) {
  Instance instance{"ap.check_index %a below 7 : $a", {{"4x5xi64", 0, 7}}};
  ParsedInstance parsed(instance);
  auto op = cast<ShardableOp>(parsed.op);
  Copies copies(instance, op, meshText);
  addCopies(copies, op.getShardingRule(), /*isSerial=*/false);
  Runner runner = copies.compile();
  for (auto &[name, indices] : copies.batch)
    for (auto [position, index] : llvm::enumerate(indices)) {
      double valid = std::exchange(index, position % 2 == 0 ? 7 : -1);
      EXPECT_THROW(runner.step(copies.batch), Error) << name << " at " << position;
      index = valid;
    }
  EXPECT_NO_THROW(runner.step(copies.batch));
}

TEST(Rules, AllHaveAnInstance) {
  // Every copy above starts with reads and ends with outputs. Passes consume the ops on gradients,
  // so none is ever partitioned. The condition of an ap.then is a scalar, which has one layout.
  EXPECT_THAT(getOpsWithoutInstance(hasRule),
              testing::UnorderedElementsAre("ap.read", "ap.output", "ap.gradient", "ap.then",
                                            "ap.custom_gradient", "ap.gradient_of",
                                            "ap.pass_gradient"));
}

} // namespace
} // namespace autopar::test
