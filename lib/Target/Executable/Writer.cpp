#include "autopar/Target/Executable/Writer.h"

#include "EntryWriter.h"
#include "Report.h"
#include "autopar/Executable/Deadlock.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Interrupt.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

namespace autopar {

static proto::Tensor describeGlobal(ap::GlobalOp global) {
  // In the order of GlobalKind.
  static constexpr std::array roles{proto::Tensor::BATCH,     proto::Tensor::ARGUMENT,
                                    proto::Tensor::PARAMETER, proto::Tensor::PARAMETER,
                                    proto::Tensor::BUFFER,    proto::Tensor::CONSTANT,
                                    proto::Tensor::OPTIMIZER, proto::Tensor::COUNTER};
  static_assert(roles.size() == ap::getMaxEnumValForGlobalKind() + 1);
  proto::Tensor tensor;
  for (const std::string &name : global.getUserNames())
    tensor.add_names(llvm::json::isUTF8(name) ? name : llvm::json::fixUTF8(name));
  tensor.set_role(roles[static_cast<size_t>(global.getKind())]);
  tensor.set_dtype(getDType(global.getType().getElementType()));
  tensor.set_layout(global->getAttrOfType<StringAttr>(dist::layoutName).str());
  tensor.set_default_value(global.getDefaultValue().value_or(0));
  return tensor;
}

/// The entry that the report is about.
static ap::EntryOp getStep(dist::ProgramOp op) {
  ap::EntryOp train = ap::findEntry(op, ap::trainEntry);
  return train ? train : ap::findEntry(op, ap::evaluateEntry);
}

/// Returns the program's report.
static llvm::json::Object writeProgram(dist::ProgramOp op, Backend &backend,
                                       proto::Executable &executable, bool explains) {
  proto::Program &program = *executable.add_programs();
  ProgramMemory memory(op, program);
  int64_t activationBytes = 0;
  std::vector<Usage> usage;
  for (ap::EntryOp entry : op.getOps<ap::EntryOp>()) {
    EntryWriter writer(entry, memory, backend);
    *program.add_entries() = writer.write();
    program.set_scratch_bytes(
        std::max(program.scratch_bytes(), writer.getMemory().getScratchEnd()));
    activationBytes = std::max(activationBytes, writer.getMemory().getActivationBytes());
    if (entry == getStep(op))
      usage = writer.getMemory().getUsage();
  }
  backend.finish(program, executable);
  llvm::json::Object report = reportProgram(op, getStep(op), program, activationBytes, explains);
  if (explains)
    report["memory"] = reportUsage(usage);
  return report;
}

/// Stages that have no schedule take turns.
static double getBubbleFraction(ap::EntryOp step, const Mesh &mesh) {
  if (auto simulated = step->getAttrOfType<FloatAttr>(dist::bubbleName))
    return simulated.getValueAsDouble();
  return 1 - 1 / static_cast<double>(getGroupSize(dist::getPipelineAxes(mesh)));
}

/// The module's mesh without the time axis, which is its first.
static Mesh getRankMesh(const Mesh &mesh) {
  if (!mesh.findAxis(AxisRole::Time))
    return mesh;
  return Mesh::parse(StringRef(mesh.str()).split(',').second);
}

proto::Executable writeExecutable(ModuleOp module, const proto::Strategy &strategy,
                                  const WriterOptions &options) {
  std::unique_ptr<Backend> backend = strategy.target() == "cuda"
                                         ? createGpuBackend(*module.getContext(), strategy)
                                         : createCpuBackend(*module.getContext(), strategy);
  proto::Executable executable;
  Mesh timed = dist::Layouts(module).getMesh(), mesh = getRankMesh(timed);
  executable.set_micro_batches(timed.getNumRanks() / mesh.getNumRanks());
  executable.set_mesh(mesh.str());

  auto programs = module.getOps<dist::ProgramOp>();
  for (ap::GlobalOp global : (*programs.begin()).getOps<ap::GlobalOp>())
    *(global.isState() ? executable.add_state() : executable.add_inputs()) = describeGlobal(global);
  llvm::StringSet<> names;
  for (const proto::Tensor &tensor : executable.state())
    for (const std::string &name : tensor.names())
      if (!names.insert(name).second)
        throw Error("the name '" + name +
                    "' is needed for the optimizer's state; rename the model's");
  llvm::json::Array reports;
  for (dist::ProgramOp program : programs) {
    checkInterrupt();
    reports.push_back(writeProgram(program, *backend, executable, options.explains));
  }
  proveNoDeadlock(executable);
  if (options.compilesKernels)
    *executable.mutable_kernels() = backend->compile();

  llvm::json::Object report{
      {"world_size", mesh.getNumRanks()},
      {"strategy", llvm::cantFail(llvm::json::parse(printStrategy(strategy)))},
      {"bubble_fraction", getBubbleFraction(getStep(*programs.begin()), mesh)},
      {"warnings", llvm::json::Array(options.warnings)},
      {"programs", std::move(reports)}};
  if (auto names = module->getAttrOfType<ArrayAttr>(ap::sensitiveName))
    report["sensitive_to"] =
        llvm::json::Array(llvm::map_range(names.getAsValueRange<StringAttr>(), [](StringRef name) {
          return llvm::json::isUTF8(name) ? name.str() : llvm::json::fixUTF8(name);
        }));
  executable.set_report(llvm::formatv("{0}", llvm::json::Value(std::move(report))));
  return executable;
}

} // namespace autopar
