#ifndef AUTOPAR_LIB_STRATEGY_TEXT_H
#define AUTOPAR_LIB_STRATEGY_TEXT_H

#include "autopar/Strategy/Strategy.h"

namespace autopar {

/// Both check keys and the types of values, but not the values themselves. They throw Error.
proto::Strategy parseJsonStrategy(std::string_view text);
proto::Strategy parseTextStrategy(std::string_view text);

/// Whether the key with this name counts bytes, and so may be a size such as "80GiB".
bool countsBytes(std::string_view key);

/// Why `message` has no field `key`. `prefix` is the message's place: "" or "optimizer.".
std::string describeUnknownKey(const google::protobuf::Descriptor &message,
                               const std::string &prefix, const std::string &key);

} // namespace autopar

#endif // AUTOPAR_LIB_STRATEGY_TEXT_H
