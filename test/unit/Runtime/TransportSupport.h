#ifndef AUTOPAR_TEST_UNIT_RUNTIME_TRANSPORTSUPPORT_H
#define AUTOPAR_TEST_UNIT_RUNTIME_TRANSPORTSUPPORT_H

#include "../Core/Support.h"
#include "autopar/Runtime/Collectives/Transport.h"

#include <functional>
#include <thread>

namespace autopar {

/// A collective whose buffers are far apart and large enough for any test.
inline proto::Collective makeCollective(proto::Collective::Kind kind, proto::DType dtype,
                                        const std::string &source, const std::string &target) {
  constexpr int64_t bytes = int64_t{1} << 32;
  proto::Collective collective;
  collective.set_kind(kind);
  collective.set_dtype(dtype);
  collective.set_source_layout(source);
  collective.set_target_layout(target);
  collective.mutable_source()->set_bytes(bytes);
  collective.mutable_target()->set_offset(bytes);
  collective.mutable_target()->set_bytes(bytes);
  return collective;
}

/// The ranks of a mesh as threads. It keeps their requests, which must outlive a failure.
class ThreadRanks {
public:
  explicit ThreadRanks(const Mesh &mesh)
      : mesh(mesh), transports(createThreadTransports(mesh.getNumRanks())),
        requests(transports.size()) {}

  Request &prepare(int rank, const proto::Collective &collective) {
    return *requests[rank].emplace_back(
        transports[rank]->prepare(resolveCollective(collective, mesh, rank)));
  }

  /// Runs `body` on every rank at once. Returns each rank's error, or "".
  std::vector<std::string> run(const std::function<void(int)> &body) {
    std::vector<std::string> errors(transports.size());
    std::vector<std::thread> threads;
    for (int rank = 0; rank < mesh.getNumRanks(); ++rank) {
      threads.emplace_back([&, rank] {
        try {
          body(rank);
        } catch (const Error &error) {
          errors[rank] = error.what();
          transports[rank]->abort(error.what());
        }
      });
    }
    for (std::thread &thread : threads)
      thread.join();
    return errors;
  }

private:
  Mesh mesh;
  std::vector<std::unique_ptr<Transport>> transports;
  std::vector<std::vector<std::unique_ptr<Request>>> requests;
};

template <typename T>
std::byte *getBytes(std::vector<T> &values) {
  return reinterpret_cast<std::byte *>(values.data());
}

} // namespace autopar

#endif // AUTOPAR_TEST_UNIT_RUNTIME_TRANSPORTSUPPORT_H
