#include "autopar/Compiler/Compiler.h"

#include "autopar/Codegen/Passes.h"
#include "autopar/Codegen/Writer.h"
#include "autopar/Core/Error.h"
#include "autopar/Core/Strategy.h"
#include "autopar/Dialect/Location.h"
#include "autopar/Passes/Passes.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/SourceMgr.h"

namespace autopar {

void registerDialects(DialectRegistry &registry) {
  registry.insert<ap::ApDialect, dist::DistDialect>();
}

namespace {

struct ParallelizeOptions : PassPipelineOptions<ParallelizeOptions> {
  Option<std::string> strategy{*this, "strategy", llvm::cl::desc("The strategy's file")};
};

/// A parsed program whose diagnostics become the message of an Error.
class Session {
public:
  explicit Session(const Source &program)
      : handler(&context, [&](Diagnostic &diagnostic) { record(diagnostic); }) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    // Bytecode loads no dialect for an attribute's name, and only a loaded one verifies it.
    context.loadAllAvailableDialects();
    context.printOpOnDiagnostic(false);
    llvm::SourceMgr sources;
    sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(program.bytes, program.name),
                               llvm::SMLoc());
    module = parseSourceFile<ModuleOp>(sources, &context);
    check(success(module.get() != nullptr));
  }

  void check(LogicalResult result) const {
    if (failed(result))
      throw Error(StringRef(messages).rtrim().str());
  }

  MLIRContext context;
  OwningOpRef<ModuleOp> module;

private:
  void record(Diagnostic &diagnostic) {
    // Line 0 stands for the program as a whole.
    std::string place = describe(diagnostic.getLocation());
    if (!place.empty() && !place.ends_with(":0") &&
        (!module || diagnostic.getLocation() != module->getLoc()))
      messages += place + ": ";
    messages += diagnostic.str() + "\n";
    for (Diagnostic &note : diagnostic.getNotes()) {
      messages += "note: ";
      record(note);
    }
  }

  std::string messages;
  ScopedDiagnosticHandler handler;
};

} // namespace

void registerPasses() {
  registerParallelPasses();
  registerCodegenPasses();
  registerPass([] { return createCanonicalizerPass(); });
  registerPass([] { return createCSEPass(); });
  static PassPipelineRegistration<ParallelizeOptions> parallelize(
      "ap-parallelize", "Turns a serial program into one program per class of ranks",
      [](OpPassManager &passes, const ParallelizeOptions &options) {
        buildParallelPipeline(passes, options.strategy);
      });
}

std::string printProgram(const Source &program) {
  Session session(program);
  std::string text;
  llvm::raw_string_ostream stream(text);
  AsmState state(*session.module, OpPrintingFlags().enableDebugInfo().assumeVerified());
  session.module->getOperation()->print(stream, state);
  return text;
}

proto::Executable compile(const Source &program, const std::optional<proto::Strategy> &strategy) {
  Session session(program);
  ModuleOp module = *session.module;
  if (strategy)
    module->setAttr(dist::strategyName,
                    StringAttr::get(&session.context, printStrategy(*strategy)));

  PassManager passes(&session.context);
  passes.enableVerifier(false);
  buildParallelPipeline(passes);
  passes.addPass(createFusePass());
  session.check(passes.run(module));
  session.check(verify(module));
  return writeExecutable(module, getStrategy(module).value_or(proto::Strategy()));
}

} // namespace autopar
