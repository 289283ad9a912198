#include "Mailbox.h"

#include "Folder.h"
#include "autopar/Core/File.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Paths.h"
#include "autopar/Support/Text.h"

#include <fcntl.h>
#include <thread>

namespace autopar::checkpoint {

constexpr const char *failureName = "failure";

static std::string getReceiptName(int rank) { return "receipt-" + std::to_string(rank); }

static std::set<std::string> listEntries(const std::string &folder) {
  std::vector<std::string> names = listFolder(folder);
  return {names.begin(), names.end()};
}

void Mailbox::postReceipt(int rank, const Receipt &receipt) const {
  writeFile(draft / getReceiptName(rank),
            {reinterpret_cast<const char *>(receipt.data()), receipt.size() * sizeof(uint64_t)});
}

void Mailbox::collectReceipts(std::vector<int> &missing, std::vector<Receipt> &receipts) const {
  std::set<std::string> names = listEntries(draft);
  if (names.empty())
    requireSharedDraft(draft);
  std::erase_if(missing, [&](int rank) {
    if (!names.contains(getReceiptName(rank)))
      return false;
    std::string path = draft / getReceiptName(rank), bytes = readFile(path);
    receipts[rank].resize(bytes.size() / sizeof(uint64_t));
    std::ranges::copy(
        std::as_bytes(std::span(bytes)).first(receipts[rank].size() * sizeof(uint64_t)),
        reinterpret_cast<std::byte *>(receipts[rank].data()));
    if (unlink(path.c_str()) != 0)
      failOnPath("remove", path);
    return true;
  });
}

// The file is made in place, since on a full disk only its name may fit. A zero byte ends it.
bool Mailbox::postFailure(const std::string &message) const {
  Descriptor file(
      open((draft / failureName).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0)
    return errno == EEXIST;
  writeAll(file.get(), message + '\0');
  return true;
}

std::string Mailbox::findFailure() const {
  try {
    if (!listEntries(draft).contains(failureName))
      return "";
    // Its writer may not have finished.
    for (int attempt = 0; attempt < 10; ++attempt) {
      if (std::string text = readFile(draft / failureName); text.size() > 1 && text.back() == '\0')
        return text.substr(0, text.size() - 1);
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return "a rank has failed, and could not write why into " + quote(draft.string());
  } catch (const Error &) {
    // The draft has been removed, which the caller's next look shows.
    return "";
  }
}

bool Mailbox::isPublished() const {
  // A listing may miss both names of a folder that is being renamed.
  for (int attempt = 0; attempt < 2; ++attempt) {
    std::set<std::string> names = listEntries(draft.parent_path());
    if (names.contains(draft.filename()))
      return false;
    if (names.contains(std::to_string(number)))
      return true;
  }
  throw Error(quote(draft.string()) + " has been removed before it was complete");
}

} // namespace autopar::checkpoint
