#ifndef AUTOPAR_RUNTIME_COLLECTIVES_TRANSPORT_H
#define AUTOPAR_RUNTIME_COLLECTIVES_TRANSPORT_H

#include "autopar/Executable/Collective.h"
#include "autopar/Support/Error.h"

#include <chrono>
#include <memory>

namespace autopar {

inline constexpr double defaultTimeoutSeconds = 30 * 60;

/// A collective that is ready to run any number of times, each start followed by one wait.
/// Neither allocates. On a GPU the buffers are the device's, and both calls only order the
/// collective with the work of the compute stream, which may be capturing.
class Request {
public:
  virtual ~Request() = default;

  /// The transport owns both buffers until `wait` returns. It blocks only if the group has both
  /// CPUs and GPUs, and then cannot be captured.
  virtual void start(const std::byte *source, std::byte *target) = 0;
  /// Blocks until the target is written and the source is free. Throws Error if a peer failed, or
  /// did not come within the time-out. The caller then aborts the transport, saying where it was.
  virtual void wait() = 0;
};

/// One rank's connection to the others, used by one thread at a time. Its semantics are NCCL's:
/// there are no tags, so ranks that share collectives start them in the same order; a wait may
/// block until the collectives that the rank started earlier are complete, but only their own waits
/// free their buffers; and a send may not complete before it is received.
class Transport {
public:
  virtual ~Transport() = default;

  virtual int getRank() const = 0;
  virtual int getNumRanks() const = 0;
  /// How long this rank's waits have had nothing to do so far. Moving data does not count.
  virtual std::chrono::nanoseconds getBlockedTime() const = 0;
  /// Sets up whatever the collective needs. The request must not outlive the transport.
  virtual std::unique_ptr<Request> prepare(ResolvedCollective collective) = 0;
  /// Makes every present and future `start` and `wait` of every rank throw an Error with the first
  /// reason given. Any thread may call it.
  virtual void abort(const std::string &reason) = 0;
  /// Returns what `body` does. If that throws an Error, aborts with it and throws it on.
  template <typename Body>
  auto abortOnError(const Body &body) {
    try {
      return body();
    } catch (const Error &error) {
      abort(error.what());
      throw;
    }
  }

  // The remaining members do something only in a job with GPUs.

  /// Makes the requests prepared so far ready to start. All ranks call it together. `stream` is the
  /// CUstream that computes, and `staging` is device memory; both must outlive the requests. A
  /// graph that has captured a request must be destroyed before the transport.
  virtual void connect(void *stream, std::span<std::byte> staging) {}
  struct Start {
    Request *request;
    const std::byte *source;
    std::byte *target;
  };
  /// Starts this transport's requests, as one operation where it can. Ranks that share them group
  /// them alike. Each still needs its wait.
  virtual void startTogether(std::span<const Start> starts) {
    for (const auto &[request, source, target] : starts)
      request->start(source, target);
  }
  /// Makes the compute stream wait for the transport's bookkeeping, which a capture must not leave
  /// running. The caller has waited for all requests.
  virtual void rejoin() {}
  /// Throws Error if the job has failed, after which streams finish with wrong results. The host
  /// calls it while it waits for a stream, and once after.
  virtual void check() const {}
};

/// The transports of ranks that are threads of this process, in rank order. Ranks read each other's
/// memory, so after an abort all buffers and requests must live until every rank has stopped.
/// Two ranks have one channel each way, whatever a collective's communicator.
std::vector<std::unique_ptr<Transport>>
createThreadTransports(int numRanks, double timeoutSeconds = defaultTimeoutSeconds);

} // namespace autopar

#endif // AUTOPAR_RUNTIME_COLLECTIVES_TRANSPORT_H
