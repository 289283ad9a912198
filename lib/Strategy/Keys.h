#ifndef AUTOPAR_LIB_STRATEGY_KEYS_H
#define AUTOPAR_LIB_STRATEGY_KEYS_H

#include "autopar/Sharding/Mesh.h"
#include "autopar/Strategy/Strategy.h"

#include <climits>

namespace autopar {

// Each of these returns or accepts a valid value, and otherwise throws an Error that names `key`.

/// `range` says in words what `isInRange` tests.
double checkNumber(const std::string &key, double value, bool isInRange, const char *range);
/// By default a count fits in 32 bits, so that adding or multiplying two cannot overflow.
int64_t checkCount(const std::string &key, int64_t value, int64_t lowest,
                   int64_t highest = INT32_MAX);
void checkNames(const std::string &key,
                const google::protobuf::RepeatedPtrField<std::string> &names);
void requireOptimizer(const std::string &option, const proto::Strategy &strategy);
/// The mesh's sharding axis if it has one, else its data axis.
Axis requireReplicas(const std::string &key, const Mesh &mesh);

// Each of these checks a message that the strategy has, and fills in its defaults. It may rely on
// those before it. They throw Error.

void completeOptimizer(proto::Optimizer &optimizer);
void completeAmp(proto::Strategy &strategy);
void completeRecompute(proto::Strategy &strategy);
void completeGradientMerge(proto::Strategy &strategy);
void completeTarget(proto::Strategy &strategy, const Mesh &mesh);
void completeShares(proto::Strategy &strategy, const Mesh &mesh);
void completeCommunication(proto::Strategy &strategy, const Mesh &mesh);
void completeSharding(proto::Strategy &strategy, const Mesh &mesh);
/// Adds the message if it is absent, and relies on `micro_batches`.
void completePipeline(proto::Strategy &strategy, const Mesh &mesh);
void checkSequenceParallel(const Mesh &mesh);
void checkContextParallel(const Mesh &mesh);

/// Both check keys and the types of values, but not the values themselves. They throw Error.
proto::Strategy parseJsonStrategy(std::string_view text);
proto::Strategy parseTextStrategy(std::string_view text);

/// Whether the key with this name counts bytes, and so may be a size such as "80GiB".
bool countsBytes(std::string_view key);

/// Why `message` has no field `key`. `prefix` is the message's place: "" or "optimizer.".
std::string describeUnknownKey(const google::protobuf::Descriptor &message,
                               const std::string &prefix, const std::string &key);

} // namespace autopar

#endif // AUTOPAR_LIB_STRATEGY_KEYS_H
