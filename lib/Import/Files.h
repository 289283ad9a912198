#ifndef AUTOPAR_LIB_IMPORT_FILES_H
#define AUTOPAR_LIB_IMPORT_FILES_H

#include "Support.h"
#include "llvm/Support/MemoryBuffer.h"

#include <google/protobuf/arena.h>

namespace autopar::importer {

/// Reads only regular files: opening a pipe would wait for a writer, and a device may never end.
std::unique_ptr<llvm::MemoryBuffer> mapRegularFile(const std::string &path);

/// Two bytes of a file can stand for a message of 200, so a parser's arena has a limit. This starts
/// it anew for the calling thread, and `allowMessagesFor` raises it for a file of that size.
google::protobuf::ArenaOptions getArenaOptions();
void allowMessagesFor(int64_t fileBytes);

} // namespace autopar::importer

#endif // AUTOPAR_LIB_IMPORT_FILES_H
