#ifndef AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_NCCL_H
#define AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_NCCL_H

#include "Runtime/Device/Cuda/Library.h"

#include <nccl.h>

namespace autopar::nccl {

/// A status in words, with NCCL's own explanation if it has one.
std::string describe(ncclResult_t status);
/// Throws Error, unless the status only says that the call goes on in the background.
void failInNccl(ncclResult_t status, const char *call);

/// The functions of libnccl that the runtime calls. Each throws Error if it fails.
class Nccl {
  cuda::Library library;

public:
  Nccl();

  decltype(&::ncclGetErrorString) getErrorString =
      reinterpret_cast<decltype(getErrorString)>(library.find("ncclGetErrorString"));
  decltype(&::ncclGetLastError) getLastError =
      reinterpret_cast<decltype(getLastError)>(library.find("ncclGetLastError"));

#define AUTOPAR_FUNCTION(name)                                                                     \
  cuda::Checked<decltype(::name), failInNccl> name { library, #name, #name }
  AUTOPAR_FUNCTION(ncclGetUniqueId);
  AUTOPAR_FUNCTION(ncclCommInitRankConfig);
  AUTOPAR_FUNCTION(ncclCommSplit);
  AUTOPAR_FUNCTION(ncclCommFinalize);
  AUTOPAR_FUNCTION(ncclCommDestroy);
  AUTOPAR_FUNCTION(ncclCommAbort);
  AUTOPAR_FUNCTION(ncclCommGetAsyncError);
  AUTOPAR_FUNCTION(ncclCommCount);
  AUTOPAR_FUNCTION(ncclCommUserRank);
  AUTOPAR_FUNCTION(ncclCommCuDevice);

  AUTOPAR_FUNCTION(ncclAllReduce);
  AUTOPAR_FUNCTION(ncclAllGather);
  AUTOPAR_FUNCTION(ncclReduceScatter);
  AUTOPAR_FUNCTION(ncclSend);
  AUTOPAR_FUNCTION(ncclRecv);
  AUTOPAR_FUNCTION(ncclGroupStart);
  AUTOPAR_FUNCTION(ncclGroupEnd);
#undef AUTOPAR_FUNCTION
};

/// Loads the library. Throws Error if there is none, or it is too old.
const Nccl &getNccl();

} // namespace autopar::nccl

#endif // AUTOPAR_LIB_RUNTIME_COLLECTIVES_NCCL_NCCL_H
