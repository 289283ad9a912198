#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_TCPSTORE_STORE_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_TCPSTORE_STORE_H

#include "autopar/Support/Descriptor.h"

#include <optional>
#include <string>

namespace autopar::tcpstore {

/// A client of PyTorch's TCPStore, which torchrun serves at MASTER_ADDR and MASTER_PORT, and of the
/// one in Server.h. PyTorch's own client is part of libtorch, which autopar-run does not have. Each
/// call throws Error if it fails.
class Store {
public:
  /// Tries for `timeoutSeconds`, since the server may not be up yet. `server` names it in errors.
  Store(const std::string &server, const std::string &host, int port, double timeoutSeconds);

  void set(const std::string &key, std::string_view value);
  /// No other client may remove the key meanwhile.
  std::optional<std::string> find(const std::string &key);
  /// Has the server of Server.h set the key when this client is gone, even if it was killed.
  void setOnClose(const std::string &key);
  void remove(const std::string &key);

  /// The address of this node from which the server is reached.
  std::string getLocalAddress() const;

private:
  void send(const std::string &bytes);
  void receive(void *target, size_t size);
  [[noreturn]] void fail(const std::string &reason) const;

  std::string place;
  Descriptor socket;
};

} // namespace autopar::tcpstore

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_TCPSTORE_STORE_H
