#ifndef AUTOPAR_LIB_RUNTIME_CHECKPOINT_MANIFEST_H
#define AUTOPAR_LIB_RUNTIME_CHECKPOINT_MANIFEST_H

#include "autopar/Sharding/Shard.h"
#include "autopar/executable.pb.h"

#include <map>

// What a checkpoint says about itself. docs/checkpoints.md defines the format.

namespace autopar::checkpoint {

constexpr int formatVersion = 2;
constexpr const char *manifestName = "manifest.json";

/// A box of a tensor, which is the tensor `key` in a safetensors file.
struct Piece {
  std::string file, key;
  Shard box;
  uint64_t checksum = 0;
};

/// What a stored tensor's first dimension means, if it has one row for each replica.
enum class Rows : uint8_t {
  None,
  /// The rows add up to the value. The program's tensor has this dimension too.
  PartialSums,
  /// Each is one replica's own value. The program's tensor lacks this dimension.
  Copies
};

struct StoredTensor {
  /// Never empty.
  std::vector<std::string> names;
  proto::Tensor::Role role;
  proto::DType dtype;
  Shape shape;
  Rows rows = Rows::None;
  std::vector<Piece> pieces;
  proto::Tensor::Slot slot = proto::Tensor::NO_SLOT;
  /// The name of the weight that has the slot, or "".
  std::string owner;
};

/// The settings that give partly accumulated gradients their meaning.
struct MergeSettings {
  int64_t steps = 1;
  /// The loss scale while the state holds none.
  double initialLossScale = 1;
};

struct Manifest {
  std::string status;
  MergeSettings merge;
  /// By name.
  std::map<std::string, int64_t> fileSizes;
  std::vector<StoredTensor> tensors;
  int64_t version = formatVersion;
};

/// The 64 bits of XXH3.
uint64_t hashBytes(const void *data, size_t size);

/// `strategy` is recorded for people only.
std::string printManifest(const Manifest &manifest, const proto::Strategy &strategy);
/// Throws Error unless the text is undamaged, its files have plain names, its tensors' bytes can be
/// counted, and each tensor's pieces lie inside it and have as many elements as it has.
Manifest parseManifest(std::string_view text);

/// Throws Error unless `status` is empty or JSON.
void checkStatus(const std::string &status);

} // namespace autopar::checkpoint

#endif // AUTOPAR_LIB_RUNTIME_CHECKPOINT_MANIFEST_H
