#include "autopar/Compiler/Compiler.h"

#include "Session.h"
#include "autopar/Passes/Passes.h"
#include "autopar/Strategy/Strategy.h"
#include "mlir/Transforms/Passes.h"

namespace autopar {

void registerDialects(DialectRegistry &registry) {
  registry.insert<ap::ApDialect, dist::DistDialect, exec::ExecDialect>();
}

namespace {

struct ParallelizeOptions : PassPipelineOptions<ParallelizeOptions> {
  Option<std::string> strategy{*this, "strategy", llvm::cl::desc("The strategy's file")};
};

} // namespace

void registerPasses() {
  registerParallelPasses();
  registerPass([] { return createCanonicalizerPass(); });
  registerPass([] { return createCSEPass(); });
  static PassPipelineRegistration<ParallelizeOptions> parallelize(
      "ap-parallelize", "Turns a serial program into one program per class of ranks",
      [](OpPassManager &passes, const ParallelizeOptions &options) {
        buildParallelPipeline(passes, options.strategy);
      });
  static PassPipelineRegistration<> lower(
      "ap-lower", "Fuses partitioned programs, and gives them waits and buffers",
      [](OpPassManager &passes) { buildExecPipeline(passes); });
}

std::string printProgram(const Source &program) { return Session(program).print(); }

std::string getOwnStrategy(const Source &program) {
  Session session(program);
  Attribute own = session.module.get()->getAttr(dist::strategyName);
  if (auto text = dyn_cast_if_present<StringAttr>(own))
    return text.str();
  return own ? cast<dist::StrategyAttr>(own).getText().str() : "{}";
}

std::string prune(const Source &program, const std::vector<std::string> &outputs,
                  const std::vector<std::string> &inputs) {
  Session session(program);
  PassManager passes(&session.context);
  passes.addPass(
      createPrunePass({{outputs.begin(), outputs.end()}, {inputs.begin(), inputs.end()}}));
  session.check(passes.run(*session.module));
  return session.print();
}

proto::Executable compileState(const Source &program) {
  Session session(program);
  ModuleOp module = *session.module;
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*module.getBody()))) {
    if (auto global = dyn_cast<ap::GlobalOp>(op); global && global.isState())
      op.setDiscardableAttrs(ArrayRef<NamedAttribute>());
    else
      op.erase();
  }
  module->setDiscardableAttrs(ArrayRef<NamedAttribute>());
  ap::addEntry(module, ap::evaluateEntry);
  return session.lower(parseStrategy("{}", program.name)).executable;
}

proto::Executable compile(const Source &program, const std::optional<proto::Strategy> &strategy) {
  Session session(program);
  return session.lower(session.settle(strategy).outcome.strategy).executable;
}

} // namespace autopar
