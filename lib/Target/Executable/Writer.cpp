#include "autopar/Target/Executable/Writer.h"

#include "EntryWriter.h"
#include "Report.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/Deadlock.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Interrupt.h"
#include "llvm/ADT/StringSet.h"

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
    tensor.add_names(toUtf8(name));
  tensor.set_role(roles[static_cast<size_t>(global.getKind())]);
  tensor.set_dtype(getDType(global.getType().getElementType()));
  tensor.set_layout(
      dist::getTyped<dist::LayoutAttr>(global->getAttr(dist::layoutName)).getText().str());
  tensor.set_default_value(global.getDefaultValue().value_or(0));
  return tensor;
}

static void writeGlobals(dist::ProgramOp program, proto::Executable &executable) {
  DenseMap<StringRef, int> indices;
  llvm::StringSet<> names;
  for (ap::GlobalOp global : program.getOps<ap::GlobalOp>()) {
    if (!global.isState()) {
      *executable.add_inputs() = describeGlobal(global);
      continue;
    }
    indices[global.getSymName()] = executable.state_size();
    proto::Tensor &tensor = *executable.add_state() = describeGlobal(global);
    for (const std::string &name : tensor.names())
      if (!names.insert(name).second)
        throw Error("the name '" + name +
                    "' is needed for the optimizer's state; rename the model's");
    if (ap::StateAttr state = global.getState()) {
      tensor.set_slot(static_cast<proto::Tensor::Slot>(state.getSlot()));
      tensor.set_role(getRole(tensor.slot()));
      tensor.set_owner(indices.lookup(state.getOwner().getValue()));
    }
  }
}

static void writeProgram(dist::ProgramOp op, Backend &backend, proto::Executable &executable) {
  proto::Program &message = *executable.add_programs();
  for (int64_t rank : op.getRanks()) {
    message.add_ranks(static_cast<int32_t>(rank));
    message.add_rank_tables();
  }
  for (ap::GlobalOp global : op.getOps<ap::GlobalOp>()) {
    proto::Buffer buffer = toMessage(exec::getBuffer(global));
    *(global.isState() ? message.add_state() : message.add_inputs()) = buffer;
    if (global.isState())
      message.set_state_bytes(exec::alignBytes(buffer.offset() + buffer.bytes()));
  }
  ProgramWriter program{backend, dist::getTarget(op), SymbolTable(op), Constants(message)};
  message.set_uses_cpu_kernels(isMixed(executable) && !program.target.isGpu);
  for (ap::EntryOp entry : op.getOps<ap::EntryOp>()) {
    *message.add_entries() = EntryWriter(entry, program).write();
    message.set_scratch_bytes(
        std::max(message.scratch_bytes(), dist::getNumber(entry, exec::scratchName).value_or(0)));
  }
  message.set_fallback_workspace_bytes(program.fallbackWorkspaceBytes);
  backend.finish(message, executable);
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
  return Mesh::parse(StringRef(mesh.strWithShares()).split(',').second);
}

proto::Executable writeExecutable(ModuleOp module, const WriterOptions &options) {
  proto::Executable executable;
  *executable.mutable_strategy() = dist::getStrategy(module);
  const proto::Strategy &strategy = executable.strategy();
  MLIRContext &context = *module.getContext();
  std::unique_ptr<Backend> besideGpus,
      backend = (hasGpus(strategy) ? createGpuBackend : createCpuBackend)(context, strategy);
  if (isMixed(strategy)) {
    besideGpus = createCpuBackend(context, strategy);
    executable.mutable_cpu_kernels();
  }
  Mesh timed = dist::Layouts(module).getMesh(), mesh = getRankMesh(timed);
  executable.set_micro_batches(timed.getNumRanks() / mesh.getNumRanks());
  executable.set_mesh(mesh.strWithShares());
  auto programs = module.getOps<dist::ProgramOp>();
  writeGlobals(*programs.begin(), executable);

  proto::Report &report = *executable.mutable_report();
  report.set_world_size(mesh.getNumRanks());
  report.set_bubble_fraction(getBubbleFraction(ap::findStep(*programs.begin()), mesh));
  report.mutable_warnings()->Assign(options.warnings.begin(), options.warnings.end());
  if (auto names = module->getAttrOfType<ArrayAttr>(ap::sensitiveName))
    for (StringRef name : names.getAsValueRange<StringAttr>())
      report.add_sensitive_to(toUtf8(name));
  for (dist::ProgramOp program : programs) {
    checkInterrupt();
    writeProgram(program, besideGpus && !dist::getTarget(program).isGpu ? *besideGpus : *backend,
                 executable);
    *report.add_programs() =
        reportProgram(program, *executable.programs().rbegin(), options.explains);
  }
  proveNoDeadlock(executable);
  if (options.compilesKernels)
    *executable.mutable_kernels() = backend->compile();
  if (options.compilesKernels && besideGpus)
    *executable.mutable_cpu_kernels() = besideGpus->compile();
  return executable;
}

} // namespace autopar
