#include "Reader.h"

#include "autopar/Core/Executable.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

namespace autopar::checkpoint {

/// Enough for several million pieces.
constexpr size_t manifestLimit = size_t{1} << 30;

Reader::Reader(std::string folder) : path(std::move(folder)) {
  std::string name = path + "/" + manifestName;
  try {
    MappedFile file(name, Links::Refuse);
    withContext(name, [&] {
      if (file.getBytes().size() > manifestLimit)
        throw Error("it is too large for a manifest");
      manifest = parseManifest(file.getBytes());
    });
    hash = hashBytes(file.getBytes().data(), file.getBytes().size());
  } catch (const Error &error) {
    throw Damage(error.what());
  }
}

const SafetensorsFile &Reader::openFile(const std::string &name) {
  std::string filePath = path + "/" + name;
  try {
    const SafetensorsFile &file = files.try_emplace(name, filePath, Links::Refuse).first->second;
    if (int64_t size = manifest.fileSizes.at(name); file.getSize() != size)
      throw Error(filePath + ": it is damaged: it has " + std::to_string(file.getSize()) +
                  " bytes, but the manifest says " + std::to_string(size));
    return file;
  } catch (const Error &error) {
    throw Damage(error.what());
  }
}

const std::byte *Reader::verifyPiece(const StoredTensor &tensor, const Piece &piece) {
  auto damage = [&](const char *fault) {
    return Damage(path + "/" + piece.file + ": it is damaged: " + quote(piece.key) + fault);
  };
  const NamedTensor *entry = openFile(piece.file).find(piece.key);
  if (entry == nullptr)
    throw damage(" is missing");
  const DLTensor &found = entry->tensor;
  if (!isSameType(found.dtype, getHostType(tensor.dtype)) ||
      !std::ranges::equal(getShape(found), piece.box.getShape()))
    throw damage(" has another dtype or shape than the manifest says");
  if (hashBytes(getData(found), piece.box.getNumElements() * getByteWidth(tensor.dtype)) !=
      piece.checksum)
    throw damage(" does not match its checksum");
  return getData(found);
}

void Reader::verify(const StoredTensor &tensor, const Shard &box) {
  auto damage = [&](const char *fault) {
    return Damage(path + "/" + manifestName + ": tensor " + quote(tensor.names.front()) + fault);
  };
  std::vector<Shard> parts;
  int64_t missing = box.getNumElements();
  for (const Piece &piece : tensor.pieces) {
    Shard part = intersect(piece.box, box);
    if (part.getNumElements() == 0)
      continue;
    for (const Shard &other : parts)
      if (intersect(part, other).getNumElements() > 0)
        throw damage(": its pieces overlap");
    missing -= part.getNumElements();
    parts.push_back(std::move(part));
    if (!verified.contains(&piece))
      verified.emplace(&piece, verifyPiece(tensor, piece));
  }
  if (missing != 0)
    throw damage(": its pieces do not cover it");
}

void Reader::read(const StoredTensor &tensor, const Shard &box, std::byte *target) const {
  for (const Piece &piece : tensor.pieces)
    if (Shard part = intersect(piece.box, box); part.getNumElements() > 0)
      copyShard(part, piece.box, verified.at(&piece), box, target, getByteWidth(tensor.dtype));
}

} // namespace autopar::checkpoint
