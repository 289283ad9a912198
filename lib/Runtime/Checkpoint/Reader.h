#ifndef AUTOPAR_LIB_RUNTIME_CHECKPOINT_READER_H
#define AUTOPAR_LIB_RUNTIME_CHECKPOINT_READER_H

#include "Manifest.h"
#include "autopar/IO/Safetensors.h"
#include "autopar/Support/Error.h"

namespace autopar::checkpoint {

/// A checkpoint cannot be read, whatever the program. The message names the file.
class Damage : public Error {
public:
  using Error::Error;
};

/// One checkpoint. Only the files and pieces that are asked for are touched.
class Reader {
public:
  /// Reads the manifest. Throws Damage.
  explicit Reader(std::string path);

  const Manifest &getManifest() const { return manifest; }
  /// Equal for equal manifests.
  uint64_t getHash() const { return hash; }

  /// Throws Damage unless undamaged pieces hold each element of `box` once.
  void verify(const StoredTensor &tensor, const Shard &box);
  /// Writes a verified box densely to `target`. Several threads may read at once.
  void read(const StoredTensor &tensor, const Shard &box, std::byte *target) const;

private:
  const SafetensorsFile &openFile(const std::string &name);
  const std::byte *verifyPiece(const StoredTensor &tensor, const Piece &piece);

  std::string path;
  Manifest manifest;
  uint64_t hash = 0;
  std::map<std::string, SafetensorsFile> files;
  std::map<const Piece *, const std::byte *> verified;
};

} // namespace autopar::checkpoint

#endif // AUTOPAR_LIB_RUNTIME_CHECKPOINT_READER_H
