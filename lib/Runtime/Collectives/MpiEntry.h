#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_MPIENTRY_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_MPIENTRY_H

#include "autopar/Runtime/Wire.h"

/// The plug-in's one symbol. `communicator` is a Fortran handle, or null for MPI_COMM_WORLD. The
/// caller owns the result. Throws Error.
extern "C" [[gnu::visibility("default")]] autopar::Wire *
autoparCreateMpiWire(const int64_t *communicator, double timeoutSeconds);

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_MPIENTRY_H
