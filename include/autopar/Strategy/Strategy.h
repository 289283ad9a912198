#ifndef AUTOPAR_STRATEGY_STRATEGY_H
#define AUTOPAR_STRATEGY_STRATEGY_H

#include "autopar/Strategy/Targets.h"
#include "autopar/strategy.pb.h"

#include <functional>
#include <string>
#include <string_view>

namespace autopar {

using StrategyEdit = std::function<void(proto::Strategy &)>;

/// Reads JSON or Protocol Buffers text, checks every key and value that can be checked without
/// the program, and returns the strategy complete: words in lower case, the mesh in its printed
/// form, and every default that applies filled in. `origin` names the text in errors. Throws Error.
/// `edit` may change it before the checks.
proto::Strategy parseStrategy(std::string_view text, std::string_view origin,
                              const StrategyEdit &edit = nullptr);
/// Like parseStrategy, but checks only the keys and their types, and fills in nothing.
proto::Strategy parsePartialStrategy(std::string_view text, std::string_view origin);

/// The checks and defaults of parseStrategy. With `auto`, the keys that the planner may choose stay
/// as they are. Throws Error.
void completeStrategy(proto::Strategy &strategy);

/// One line of JSON that parseStrategy reads back. Equal strategies give equal bytes.
std::string printStrategy(const proto::Strategy &strategy);

/// `communication.bucket_bytes` and `last_bucket_bytes`, or their defaults.
int64_t getBucketBytes(const proto::Strategy &strategy);
int64_t getLastBucketBytes(const proto::Strategy &strategy);

} // namespace autopar

#endif // AUTOPAR_STRATEGY_STRATEGY_H
