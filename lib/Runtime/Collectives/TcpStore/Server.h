#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_TCPSTORE_SERVER_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_TCPSTORE_SERVER_H

#include <string>

namespace autopar::tcpstore {

/// Answers the queries of Store at this address, on a thread that lasts as long as the process,
/// since the job's other processes may be a trainer ahead or behind. Once it serves, a further call
/// does nothing. Throws Error.
void serve(const std::string &host, int port);

} // namespace autopar::tcpstore

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_TCPSTORE_SERVER_H
