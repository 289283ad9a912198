#include "Host.h"
#include "autopar/Support/Error.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"

namespace autopar::doubles {

using Builder = llvm::IRBuilder<>;

static llvm::Value *loadHook(Builder &builder, llvm::Value *hooks, size_t offset) {
  return builder.CreateLoad(builder.getPtrTy(),
                            builder.CreateConstGEP1_64(builder.getInt8Ty(), hooks, offset));
}

static void translateAccess(llvm::Instruction &access, llvm::Value *hooks) {
  bool isStore = isa<llvm::StoreInst>(access);
  llvm::Use &address = access.getOperandUse(isStore ? 1 : 0);
  // The hook for shared memory has given the host's address already, and parameters are the host's.
  auto *parameter = dyn_cast<llvm::Argument>(llvm::getUnderlyingObject(address));
  if (isa<llvm::CallInst>(address) || (parameter && parameter->hasByValAttr()))
    return;
  Access kind = isStore                                                    ? Access::Store
                : access.hasMetadata(llvm::LLVMContext::MD_invariant_load) ? Access::NonCoherentLoad
                                                                           : Access::Load;
  Builder builder(&access);
  llvm::Type *word = builder.getInt64Ty();
  auto *type = llvm::FunctionType::get(builder.getPtrTy(), {word, word, word, word}, false);
  uint64_t bytes = access.getDataLayout().getTypeStoreSize(llvm::getLoadStoreType(&access));
  address.set(builder.CreateCall(type, loadHook(builder, hooks, offsetof(Hooks, accessGlobal)),
                                 {builder.CreatePtrToInt(address, word), builder.getInt64(bytes),
                                  builder.getInt64(llvm::getLoadStoreAlignment(&access).value()),
                                  builder.getInt64(static_cast<int64_t>(kind))}));
}

static void connect(llvm::Function &function, llvm::Value *hooks) {
  for (llvm::Instruction *instruction :
       llvm::to_vector(llvm::make_pointer_range(llvm::instructions(function)))) {
    auto *call = dyn_cast<llvm::CallInst>(instruction);
    StringRef callee = call ? call->getCalledOperand()->getName() : "";
    if (isa<llvm::LoadInst, llvm::StoreInst>(instruction)) {
      translateAccess(*instruction, hooks);
    } else if (size_t offset = 0;
               callee.consume_front(hookPrefix) && !callee.getAsInteger(10, offset)) {
      Builder builder(call);
      call->setCalledOperand(loadHook(builder, hooks, offset));
    } else if (instruction->mayReadOrWriteMemory() && (!call || callee.starts_with("llvm."))) {
      throw Error("'" + function.getName().str() + "' reaches memory in a way that has no hook");
    }
  }
}

/// Adds a function that calls `body` with the addresses in an array.
static llvm::Function *addUnpacker(llvm::Function &body) {
  Builder builder(body.getContext());
  auto *unpacker = llvm::Function::Create(
      llvm::FunctionType::get(builder.getVoidTy(), builder.getPtrTy(), false),
      llvm::Function::InternalLinkage, "", body.getParent());
  builder.SetInsertPoint(llvm::BasicBlock::Create(body.getContext(), "", unpacker));
  SmallVector<llvm::Value *> arguments;
  bool isPacked = body.getArg(0)->hasByValAttr();
  if (isPacked) {
    body.removeParamAttr(0, llvm::Attribute::ByVal);
    arguments.push_back(unpacker->getArg(0));
  }
  for (size_t i = 0; !isPacked && i < body.arg_size(); ++i)
    arguments.push_back(
        builder.CreateLoad(builder.getPtrTy(),
                           builder.CreateConstGEP1_64(builder.getPtrTy(), unpacker->getArg(0), i)));
  builder.CreateCall(&body, arguments);
  builder.CreateRetVoid();
  return unpacker;
}

void connectHooks(llvm::Module &module, ArrayRef<HostKernel> kernels) {
  Builder builder(module.getContext());
  auto define = [&](const std::string &name, llvm::Constant *value) {
    llvm::GlobalVariable *global = module.getOrInsertGlobal(name, value->getType());
    global->setInitializer(value);
    return global;
  };
  llvm::Value *hooks =
      define(hooksSymbol, llvm::Constant::getNullValue(llvm::ArrayType::get(
                              builder.getPtrTy(), sizeof(Hooks) / sizeof(void *))));
  for (const HostKernel &kernel : kernels) {
    llvm::Function &body = *module.getFunction(kernel.name);
    body.setLinkage(llvm::Function::InternalLinkage);
    connect(body, hooks);
    llvm::Type *array = body.getParamByValType(0);
    uint64_t numArguments = array ? array->getArrayNumElements() : body.arg_size();
    define(kernelPrefix + kernel.name,
           llvm::ConstantStruct::getAnon({addUnpacker(body), builder.getInt64(numArguments),
                                          builder.getInt64(kernel.blockSize),
                                          builder.getInt64(kernel.sharedBytes),
                                          builder.getInt64(kernel.numMeetings)}));
  }
  // A hook reports a fault by throwing.
  for (llvm::Function &function : module)
    if (!function.isDeclaration())
      function.setUWTableKind(llvm::UWTableKind::Default);
}

} // namespace autopar::doubles
