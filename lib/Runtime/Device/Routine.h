#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_ROUTINE_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_ROUTINE_H

#include "autopar/Runtime/Device/Device.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <map>

namespace autopar {

/// One of a device's library routines. A file adds one by defining a static object of this class.
/// `Context` is what the device lends to its routines, and tells the devices' registries apart.
template <typename Context>
class Routine {
public:
  /// Does what Device::prepare does. Loading has checked that the operands lie in their memories.
  /// The function checks their number, shapes and dtypes, and the parameters, and throws Error.
  using Prepare = std::function<void()> (*)(const proto::LibraryCall &, const Bindings &,
                                            Context &);

  Routine(const char *name, Prepare function) { getRegistry()[name] = function; }

  static std::function<void()> prepare(const proto::LibraryCall &call, const Bindings &bindings,
                                       Context &context) {
    auto found = getRegistry().find(call.routine());
    if (found == getRegistry().end())
      throw Error("this device has no routine " + quote(call.routine()) +
                  "; upgrade autopar or compile the program again");
    return found->second(call, bindings, context);
  }

private:
  static std::map<std::string, Prepare> &getRegistry() {
    static std::map<std::string, Prepare> registry;
    return registry;
  }
};

/// Throws an Error that says what the call's routine needs, unless the condition holds.
void requireOfCall(const proto::LibraryCall &call, bool condition, const std::string &need);
/// Requires these numbers of operands, and that all of them are dense and row-major.
void requireDenseOperands(const proto::LibraryCall &call, int numInputs, int numOutputs);

/// The sizes of a call that picks `k` positions in each row of an array.
struct RowSelection {
  /// Requires a dense input [..., length] and a dense i64 output [..., k], with k <= length.
  explicit RowSelection(const proto::LibraryCall &call);

  int64_t rows = 1, length = 0, k = 0;
};

} // namespace autopar

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_ROUTINE_H
