// Compares the gradient of every op with central finite differences, in f64.

#include "Instances.h"

#include <gmock/gmock.h>

namespace autopar::test {
namespace {

/// A power of two, so that a moved operand is still exact in f32.
constexpr double stepSize = 0x1p-17;

/// Makes a loss of the op's first result, in which each element has its own weight. Each f64
/// operand becomes its input plus a parameter, so that evaluation can move it and one step of SGD
/// from zero leaves its negated gradient. Returns the parameter of each such input.
std::map<std::string, std::string> addLoss(ModuleOp module, Operation *op) {
  SymbolTable symbols(module);
  TensorBuilder builder(op, op);
  auto addParameter = [&](StringRef name, RankedTensorType type) {
    return ap::read(builder, ap::addGlobal(symbols, op, ap::GlobalKind::Parameter, name, type));
  };
  std::map<std::string, std::string> parameters;
  for (OpOperand &operand : op->getOpOperands()) {
    Tensor input(builder, operand.get());
    if (!input.element().isF64())
      continue;
    std::string name = operand.get().getDefiningOp<ap::ReadOp>().getGlobal().str();
    operand.set(input + addParameter(parameters[name] = name + ".offset", input.type()));
  }

  builder.setInsertionPointAfter(op);
  Tensor result = Tensor(builder, op->getResult(0)).to(builder.getF64Type());
  Numbers numbers = draw(result.type(), 0.5, 1.5, /*seed=*/99);
  Tensor weights(builder, ap::ConstantOp::create(
                              builder, DenseElementsAttr::get(result.type(), ArrayRef(numbers))));
  Tensor loss = (result * weights).reduceAll(Combiner::Sum);
  // A loss must depend on some parameter, whatever the op.
  ap::OutputOp::create(builder, "loss", loss + addParameter("anchor", loss.type()));

  // A derived @evaluate would have no dropout.
  builder.setInsertionPointToEnd(module.getBody());
  cast<ap::EntryOp>(builder.clone(*op->getParentOp())).setLabel(ap::evaluateEntry);
  return parameters;
}

bool hasGradient(OperationName name) {
  return name.hasInterface<DifferentiableOp>() ||
         (name.hasInterface<CompositeOp>() && !name.hasTrait<OpTrait::ZeroResults>());
}

class Gradient : public testing::TestWithParam<Instance> {};

TEST_P(Gradient, AgreesWithFiniteDifferences) {
  ParsedInstance parsed(GetParam());
  NamedNumbers batch;
  for (auto [number, operand] : llvm::enumerate(GetParam().operands)) {
    auto read = parsed.op->getOperand(number).getDefiningOp<ap::ReadOp>();
    batch[read.getGlobal().str()] = draw(read.getType(), operand.low, operand.high, number);
  }
  std::map<std::string, std::string> parameters = addLoss(*parsed.module, parsed.op);
  std::string text;
  llvm::raw_string_ostream(text) << *parsed.module;
  Runner runner(compileText(text, R"({"optimizer": {"type": "sgd", "lr": 1}})"));

  NamedNumbers expected{{"anchor", {-1}}};
  for (const auto &[input, parameter] : parameters)
    for (double &element : batch[input]) {
      auto getLossAt = [&](double offset) {
        element += offset;
        double loss = runner.evaluate(batch).at("loss").front();
        element -= offset;
        return loss;
      };
      double slope = (getLossAt(stepSize) - getLossAt(-stepSize)) / (2 * stepSize);
      expected[parameter].push_back(isa<ap::StopGradientOp>(parsed.op) ? 0 : -slope);
    }
  if (isa<ap::StraightThroughOp>(parsed.op))
    std::swap(expected.at(parameters.at("a")), expected.at(parameters.at("b")));

  runner.step(batch);
  NamedNumbers actual = runner.getState();
  // The weight of an f32 result is exact in f32, so no gradient is rounded on its way.
  for (const auto &[name, numbers] : expected)
    EXPECT_THAT(actual[name], testing::Pointwise(testing::DoubleNear(1e-8), numbers)) << name;
}

INSTANTIATE_TEST_SUITE_P(Ops, Gradient, testing::ValuesIn(getInstances(hasGradient)), getTestName);

TEST(Gradients, AllHaveAnInstance) {
  EXPECT_THAT(getOpsWithoutInstance(hasGradient), testing::IsEmpty());
}

} // namespace
} // namespace autopar::test
