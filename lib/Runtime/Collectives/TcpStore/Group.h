#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_TCPSTORE_GROUP_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_TCPSTORE_GROUP_H

#include "Store.h"
#include "autopar/Support/Launcher.h"

namespace autopar::tcpstore {

/// The processes that torchrun or Paddle's launcher has started, with keys in their store that no
/// other group has used. torchrun's store outlives a restart, and the launchers of a job do not
/// count restarts alike.
class Group {
public:
  /// All processes call it together. Throws Error, also unless there are `numRanks`.
  Group(const Launcher &launcher, int numRanks, double timeoutSeconds);

  int getRank() const { return rank; }
  int getNumRanks() const { return numRanks; }
  std::string getLocalAddress() const { return store.getLocalAddress(); }

  void set(const std::string &key, std::string_view value) { store.set(prefix + key, value); }
  /// Returns the key's value, if it is set, and removes the key.
  std::optional<std::string> take(const std::string &key);
  /// Waits until the key is set. Throws Error after the time-out.
  std::string await(const std::string &key);

  /// Whether rank 1 serves the store. It then also tells of a process that was killed, which
  /// Paddle's launcher does not report to other nodes.
  bool hasOwnServer() const { return isOwnServer; }
  /// With such a server, whether the peer's group is gone.
  bool hasEnded(int peer);

private:
  void welcomeOthers();
  void greetFirst();

  int rank, numRanks;
  double timeoutSeconds;
  bool isOwnServer;
  Store store;
  std::string prefix;
};

} // namespace autopar::tcpstore

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_TCPSTORE_GROUP_H
