#ifndef AUTOPAR_TEST_UNIT_CUDNN_REALCUDNN_H
#define AUTOPAR_TEST_UNIT_CUDNN_REALCUDNN_H

#include "Runtime/Device/Cuda/Cudnn/Graph.h"

#include <gtest/gtest.h>
#include <optional>

namespace autopar::test {

/// Asks the real cuDNN about a GPU of the architecture 80 or 90, which need not exist.
class RealCudnn : public testing::TestWithParam<int> {
protected:
  void SetUp() override;

  /// The library calls of the program, when it is compiled for that GPU and trained by
  /// SGD. `options` are further members of the strategy, each after a comma.
  static std::vector<proto::LibraryCall> compileCalls(const std::string &program,
                                                      const std::string &options = "");

  /// The graph's engines, best first, in the terms by which the runtime chooses among them.
  struct Engine {
    bool fits, usesTensorCores;
  };
  /// Throws Error if there is none.
  std::vector<Engine> findEngines(cudnn::Graph &graph, const proto::LibraryCall &call) const;

  std::optional<cudnn::Library> library;

private:
  std::optional<cudnn::Descriptor> device;
};

/// "tensor<2x3xbf16>"
std::string printType(const std::vector<int64_t> &shape, const std::string &element);

} // namespace autopar::test

#endif // AUTOPAR_TEST_UNIT_CUDNN_REALCUDNN_H
