#include "Writer.h"

#include "autopar/Core/File.h"
#include "autopar/IO/Safetensors.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <filesystem>

namespace autopar::checkpoint {

void requireSharedDraft(const std::string &draft) {
  if (std::error_code error; !std::filesystem::is_directory(draft, error))
    throw Error("cannot see " + quote(draft) + "; all ranks must share the checkpoint folder");
}

Receipt writeRankFile(const Division &division, int rank, const std::string &draft,
                      FunctionRef<const std::byte *(size_t, int64_t)> lend) {
  const std::vector<Assignment> &own = division.assignments[rank];
  if (own.empty())
    return {};
  std::vector<Shape> shapes(own.size());
  std::vector<NamedTensor> tensors;
  for (size_t i = 0; i < own.size(); ++i) {
    const StoredTensor &tensor = division.tensors[own[i].tensor];
    const Piece &piece = tensor.pieces[own[i].piece];
    shapes[i] = piece.box.getShape();
    tensors.push_back(
        {piece.key.c_str(), makeTensor(nullptr, getHostType(tensor.dtype), shapes[i])});
  }
  Receipt receipt(own.size());
  std::string path = draft + "/" + getFileName(rank);
  int64_t size = streamSafetensors(path, tensors, [&](size_t i, int64_t bytes) {
    const std::byte *data = lend(i, bytes);
    receipt[i] = hashBytes(data, bytes);
    return data;
  });
  receipt.push_back(size);
  return receipt;
}

Manifest makeManifest(Division division, std::span<const Receipt> receipts,
                      const MergeSettings &merge, const std::string &status) {
  Manifest manifest{status, merge, {}, std::move(division.tensors)};
  for (int rank = 0; rank < std::ssize(receipts); ++rank) {
    const std::vector<Assignment> &own = division.assignments[rank];
    if (own.empty())
      continue;
    if (receipts[rank].size() != own.size() + 1)
      throw Error("the checksums of rank " + std::to_string(rank) + " have not arrived whole");
    for (size_t i = 0; i < own.size(); ++i)
      manifest.tensors[own[i].tensor].pieces[own[i].piece].checksum = receipts[rank][i];
    manifest.fileSizes[getFileName(rank)] = static_cast<int64_t>(receipts[rank].back());
  }
  return manifest;
}

void completeDraft(const std::string &draft, const Manifest &manifest,
                   const proto::Strategy &strategy) {
  for (const auto &[name, size] : manifest.fileSizes) {
    std::filesystem::path file = std::filesystem::path(draft) / name;
    if (std::error_code error; std::cmp_not_equal(file_size(file, error), size))
      throw Error("cannot see " + quote(file.string()) +
                  " as its rank wrote it; all ranks must share the checkpoint folder");
  }
  writeFile(draft + "/" + manifestName, printManifest(manifest, strategy));
}

} // namespace autopar::checkpoint
