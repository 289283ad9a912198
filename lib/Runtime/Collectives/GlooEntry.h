#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_GLOOENTRY_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_GLOOENTRY_H

#include "autopar/Runtime/Wire.h"

#include <functional>
#include <string>

namespace autopar {

struct GlooSetup {
  int rank = 0, numRanks = 0;
  double timeoutSeconds = 0;
  /// Where to listen: on the network interface, or if that is empty, at the address.
  std::string interface, address;
  /// A store that all ranks share while they connect.
  std::function<void(const std::string &key, std::string_view value)> set;
  std::function<std::string(const std::string &key)> await;
};

} // namespace autopar

/// The plug-in's one symbol. The caller owns the result. Throws Error.
extern "C" [[gnu::visibility("default")]] autopar::Wire *
autoparCreateGlooWire(const autopar::GlooSetup &setup);

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_GLOOENTRY_H
