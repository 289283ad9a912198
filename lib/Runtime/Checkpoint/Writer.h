#ifndef AUTOPAR_LIB_RUNTIME_CHECKPOINT_WRITER_H
#define AUTOPAR_LIB_RUNTIME_CHECKPOINT_WRITER_H

#include "Division.h"
#include "autopar/Support/FunctionRef.h"

// Writes a checkpoint's files into a draft. Everything here throws Error.

namespace autopar::checkpoint {

/// What a rank has written: its pieces' checksums and then its file's size, or nothing if it has no
/// pieces.
using Receipt = std::vector<uint64_t>;

void requireSharedDraft(const std::string &draft);

/// Writes a rank's file durably. `lend(index, bytes)` gives the piece of that assignment, which
/// needs to last only until its next call.
Receipt writeRankFile(const Division &division, int rank, const std::string &draft,
                      FunctionRef<const std::byte *(size_t, int64_t)> lend);

/// `receipts` are by rank.
Manifest makeManifest(Division division, std::span<const Receipt> receipts,
                      const MergeSettings &merge, const std::string &status);

/// Writes the manifest, if the files that it lists are all there.
void completeDraft(const std::string &draft, const Manifest &manifest,
                   const proto::Strategy &strategy);

} // namespace autopar::checkpoint

#endif // AUTOPAR_LIB_RUNTIME_CHECKPOINT_WRITER_H
