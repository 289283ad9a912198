#include "Target.h"

#include "Target/Emit/Llvm.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

namespace autopar {

/// The extensions that kernels gain from and that the runtime can test for.
static constexpr std::array usefulFeatures{
    "sse3",     "ssse3",    "sse4.1",   "sse4.2",     "avx",     "avx2",
    "fma",      "f16c",     "bmi",      "bmi2",       "avx512f", "avx512dq",
    "avx512cd", "avx512bw", "avx512vl", "avx512vbmi", "neon",    "fullfp16"};

static llvm::Triple getTriple() { return llvm::Triple(llvm::sys::getProcessTriple()); }

static const llvm::Target &getTarget() {
  static const llvm::Target *target = [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    std::string reason;
    const llvm::Target *found = llvm::TargetRegistry::lookupTarget(getTriple(), reason);
    if (!found)
      throw Error("LLVM cannot generate code for this machine: " + reason);
    return found;
  }();
  return *target;
}

static std::string getBaseline() { return getTriple().isX86() ? "x86-64" : "generic"; }

CpuTarget::CpuTarget(StringRef description) : tuning(getBaseline()) {
  auto describe = [](StringRef processor, StringRef flags) {
    return std::unique_ptr<llvm::MCSubtargetInfo>(
        getTarget().createMCSubtargetInfo(getTriple(), processor, flags));
  };
  auto keys = [](const auto &table) {
    auto names = llvm::map_range(table, [](const auto &entry) { return std::string(entry.Key); });
    return std::vector(names.begin(), names.end());
  };
  std::unique_ptr<llvm::MCSubtargetInfo> baseline = describe(getBaseline(), "");
  std::vector<std::string> known = keys(baseline->getAllProcessorFeatures());
  std::vector<std::string> processors = keys(baseline->getAllProcessorDescriptions());

  std::string processor = getBaseline();
  SmallVector<std::string> flags;
  std::string lowered = description.lower();
  std::vector<std::string_view> words = split(lowered, ',');
  for (auto [position, word] : llvm::enumerate(words)) {
    bool isFeature = word.starts_with('+') || word.starts_with('-');
    std::string name(word.substr(isFeature ? 1 : 0));
    if (isFeature && llvm::is_contained(known, name))
      flags.emplace_back(word);
    else if (isFeature)
      throw Error("cpu_features: unknown feature '" + name + "'" + suggest(name, known));
    else if (position > 0 || llvm::is_contained(known, name))
      throw Error("cpu_features: write a feature with its sign, as '+" + name + "'");
    else if (llvm::is_contained(processors, name))
      tuning = processor = name;
    else
      throw Error("cpu_features: unknown processor '" + name + "'" + suggest(name, processors));
  }
  if (words.empty()) {
    tuning = llvm::sys::getHostCPUName();
    llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
    for (const char *feature : usefulFeatures)
      if (host.lookup(feature))
        flags.push_back(std::string("+") + feature);
  }

  std::unique_ptr<llvm::MCSubtargetInfo> described = describe(processor, llvm::join(flags, ","));
  for (const char *feature : usefulFeatures)
    if (llvm::is_contained(known, feature) && described->checkFeatures(std::string("+") + feature))
      features.emplace_back(feature);
}

std::string CpuTarget::getArchitecture() const { return getTriple().getArchName().str(); }

int64_t CpuTarget::getVectorBytes() const {
  if (llvm::is_contained(features, "avx512f"))
    return 64;
  return llvm::is_contained(features, "avx") ? 32 : 16;
}

std::unique_ptr<llvm::TargetMachine> CpuTarget::createMachine() const {
  auto flags = llvm::map_range(features, [](const std::string &name) { return "+" + name; });
  // A value must be the same in every kernel that recomputes it, so nothing is contracted.
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(getTarget().createTargetMachine(
      getTriple(), getBaseline(), llvm::join(flags, ","), options, llvm::Reloc::PIC_));
}

std::string CpuTarget::compile(ModuleOp module) const {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code;
  if (succeeded(lowerKernels(module)))
    code = translateModuleToLLVMIR(module, context, "kernels");
  if (!code)
    throw Error("the kernels could not be lowered to LLVM");

  std::unique_ptr<llvm::TargetMachine> machine = createMachine();
  code->setTargetTriple(machine->getTargetTriple());
  code->setDataLayout(machine->createDataLayout());
  for (llvm::Function &function : *code) {
    if (function.isDeclaration())
      continue;
    function.addFnAttr("tune-cpu", tuning);
    function.setDoesNotThrow();
  }
  // Kernels arrive vectorised and with their invariants hoisted, so they only need tidying.
  runPasses(*code, *machine,
            "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
            "loop-mssa(loop-rotate,licm),instsimplify,simplifycfg)");
  return emitFile(*code, *machine, llvm::CodeGenFileType::ObjectFile);
}

} // namespace autopar
