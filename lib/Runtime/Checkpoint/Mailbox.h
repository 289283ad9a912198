#ifndef AUTOPAR_LIB_RUNTIME_CHECKPOINT_MAILBOX_H
#define AUTOPAR_LIB_RUNTIME_CHECKPOINT_MAILBOX_H

#include "Writer.h"

#include <filesystem>

namespace autopar::checkpoint {

/// What the processes of a background save tell each other, by small files in its draft. The job's
/// transport is not theirs to use, since steps run meanwhile.
///
/// It looks for a file by listing the folder: NFS would remember that a name was absent.
class Mailbox {
public:
  Mailbox(std::filesystem::path draft, int64_t number) : draft(std::move(draft)), number(number) {}

  /// Says that the rank's file is durable. Throws Error.
  void postReceipt(int rank, const Receipt &receipt) const;
  /// Moves the receipts that have arrived into `receipts`, and their ranks out of `missing`. Throws
  /// Error.
  void collectReceipts(std::vector<int> &missing, std::vector<Receipt> &receipts) const;

  /// Only the first failure is kept. Returns whether the other processes can find one now.
  bool postFailure(const std::string &message) const;
  /// The failure that a process has posted, or "".
  std::string findFailure() const;

  /// Whether the draft has become the checkpoint. Throws Error if it has been removed instead.
  bool isPublished() const;

private:
  std::filesystem::path draft;
  int64_t number;
};

} // namespace autopar::checkpoint

#endif // AUTOPAR_LIB_RUNTIME_CHECKPOINT_MAILBOX_H
