#include "autopar/Runtime/Device/DebugSwitches.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Launcher.h"
#include "autopar/Support/Text.h"

namespace autopar {

static bool isOn(const char *name, bool byDefault = false) {
  std::string text = getVariable(name);
  if (!text.empty() && text != "0" && text != "1")
    throw Error(name + (" is " + quote(text)) + "; set it to 0 or 1");
  return text.empty() ? byDefault : text == "1";
}

DebugSwitches DebugSwitches::fromEnvironment() {
  return {isOn("AUTOPAR_POISON"), isOn("AUTOPAR_EAGER_WAIT"),
          isOn("AUTOPAR_CUDA_GRAPHS", /*byDefault=*/true),
          isOn("AUTOPAR_CUDNN", /*byDefault=*/true), isOn("AUTOPAR_AMX", /*byDefault=*/true)};
}

} // namespace autopar
