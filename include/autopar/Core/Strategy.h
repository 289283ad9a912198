#ifndef AUTOPAR_CORE_STRATEGY_H
#define AUTOPAR_CORE_STRATEGY_H

#include "autopar/strategy.pb.h"

#include <string>
#include <string_view>

namespace autopar {

/// Reads JSON or Protocol Buffers text, checks every key and value that can be checked without
/// the program, and returns the strategy complete: words in lower case, the mesh in its printed
/// form, and every default that applies filled in. `origin` names the text in errors. Throws Error.
proto::Strategy parseStrategy(std::string_view text, std::string_view origin);
proto::Strategy readStrategy(const std::string &path);

/// One line of JSON that parseStrategy reads back. Equal strategies give equal bytes.
std::string printStrategy(const proto::Strategy &strategy);

} // namespace autopar

#endif // AUTOPAR_CORE_STRATEGY_H
