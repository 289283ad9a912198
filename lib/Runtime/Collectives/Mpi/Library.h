#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_MPI_LIBRARY_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_MPI_LIBRARY_H

#include <mutex>

/// The process-wide state of MPI.
namespace autopar::mpi {

/// Initialises MPI if nobody has, and then also finalises it at exit. Throws Error.
void start(double timeoutSeconds);
/// Makes the process exit without MPI_Finalize, which would wait for the peers. The launcher then
/// ends them, and fails.
void markFailed();

/// Returns the lock that every MPI call needs. Throws Error if MPI has been finalised.
std::unique_lock<std::mutex> lock();
/// Throws Error unless `status` is MPI_SUCCESS.
void check(int status, const char *call);

} // namespace autopar::mpi

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_MPI_LIBRARY_H
